#include "tests/gpudirect/collectives.hpp"

#include <cstring>
#include <numeric>
#include <random>

#include "tests/reduction/reference.hpp"

namespace adverb::conformance {
namespace {

constexpr std::size_t kCanaries = 32;
constexpr std::uint8_t kUnwritten = 0xc3;
// Inputs repeat, so that the reference is quick. It is a prime, so that a misplaced piece shows.
constexpr std::size_t kPeriod = 1009;

std::vector<std::string> all_addresses(Side& side, int size) {
  using Text = std::array<char, 1024>;
  std::array<Text, 3> all{};
  const std::string own = Group::address(side.engine);
  EXPECT_LT(own.copy(all.at(side.index()).data(), sizeof(Text) - 1), sizeof(Text) - 1);
  if (side.index() == 0) {
    for (int other = 1; other < size; ++other) {
      all.at(other) = side.hear<Text>(other - 1);
    }
    side.tell(all);
  } else {
    side.tell(all.at(side.index()));
    all = side.hear<decltype(all)>();
  }
  std::vector<std::string> addresses(size);
  std::ranges::transform(std::span(all).first(size), addresses.begin(),
                         [](const Text& text) { return text.data(); });
  return addresses;
}

// One period of each rank's input, and then of their reduction.
std::vector<Bytes> make_periods(const Trial& trial, int size) {
  std::vector<Bytes> periods;
  for (int rank = 0; rank < size; ++rank) {
    std::minstd_rand random(rank + 1);
    std::vector<double> values(kPeriod);
    std::ranges::generate(values, [&] { return static_cast<double>(random() % 13) - 6; });
    periods.push_back(reference::encode(trial.type, values));
  }
  Bytes all = periods[0];
  for (int rank = 1; rank < size; ++rank) {
    reference::Recipe recipe{.type = trial.type, .reduction = trial.reduction};
    if (trial.reduction == ADV_AVERAGE && rank == size - 1) {
      recipe.divisor = size;
    }
    all = reference::combine(recipe, all, periods[rank]);
  }
  periods.push_back(all);
  return periods;
}

std::uint64_t sum_before(const std::vector<std::uint64_t>& counts, int rank) {
  return std::accumulate(counts.begin(), counts.begin() + rank, std::uint64_t{0});
}

}  // namespace

void run_group(int size, const std::function<void(Side&, const Group&)>& script) {
  run_sides({.settings = {{"INTERFACE", "lo"}}}, std::vector<Script>(size, [&](Side& side) {
              const Group group(side.engine, all_addresses(side, size));
              ASSERT_EQ(group.rank(), side.index());
              script(side, group);
              side.sync();
            }));
}

Array::Array(std::size_t size, bool on_host) {
  const Bytes fresh(size + 2 * kCanaries, kUnwritten);
  if (on_host) {
    const auto owner = std::make_shared<Bytes>(fresh);
    block_ = {*owner, owner};
  } else {
    block_ = allocate(fresh.size());
    store(block_.view, fresh);
  }
  view_ = block_.view.subspan(kCanaries - address_of(block_.view.data()) % 8, size);
}

MutableElements Array::as(Type type) const {
  return {view_.data(), view_.size() / memory::size_of_type(static_cast<std::uint32_t>(type)),
          type};
}

testing::AssertionResult Array::holds(const Bytes& wanted) const {
  Bytes whole(block_.view.size(), kUnwritten);
  std::copy(wanted.begin(), wanted.end(), whole.begin() + (view_.data() - block_.view.data()));
  return reference::same(ADV_UINT8, load(block_.view), whole);
}

Collective::Collective(const Group& group, const Trial& trial)
    : group_(group),
      trial_(trial),
      root_(static_cast<int>(trial.count % group.size())),
      periods_(make_periods(trial, group.size())) {
  expect_blocks();
  const bool on_host = group.rank() == trial.host_rank;
  if (trial.in_place || trial.operation == ADV_BROADCAST) {
    const std::size_t size = std::max(given_.size(), wanted_.size());
    const std::size_t own = sum_before(counts_, group.rank()) * memory::size_of_type(trial.type);
    const auto offset = [&](const Bytes& part) {
      return part.size() < size && trial.operation >= ADV_GATHER && !part.empty() ? own : 0;
    };
    const View whole = arrays_.emplace_back(size, on_host).view();
    input_ = whole.subspan(offset(given_), given_.size());
    output_ = whole.subspan(offset(wanted_), wanted_.size());
    Bytes& last = final_.emplace_back(size, kUnwritten);
    std::copy(given_.begin(), given_.end(), last.data() + offset(given_));
    std::copy(wanted_.begin(), wanted_.end(), last.data() + offset(wanted_));
  } else {
    input_ = arrays_.emplace_back(given_.size(), on_host).view();
    output_ = arrays_.emplace_back(wanted_.size(), on_host).view();
    final_ = {given_, wanted_};
  }
  if (!given_.empty()) {
    store(input_, given_);
  }
}

void Collective::expect_blocks() {
  const int me = group_.rank();
  const int all = group_.size();
  const std::uint32_t operation = trial_.operation;
  const bool gathers = operation == ADV_GATHER || operation == ADV_ALLGATHER;
  for (int rank = 0; rank < all; ++rank) {
    counts_.push_back(count_of(operation == ADV_ALL_TO_ALL ? me : 0, rank));
    output_counts_.push_back(count_of(rank, me));
  }
  const std::uint64_t length = operation < ADV_GATHER ? trial_.count
                               : gathers              ? counts_[me]
                                                      : sum_before(counts_, all);
  if (me == root_ || (operation != ADV_BROADCAST && operation != ADV_SCATTER)) {
    given_ = elements(me, 0, length);
  }
  if (me != root_ && (operation == ADV_REDUCE || operation == ADV_GATHER)) {
    return;
  }
  if (operation < ADV_GATHER) {
    wanted_ = elements(operation == ADV_BROADCAST ? root_ : all, 0, length);
  } else if (operation == ADV_SCATTER || operation == ADV_REDUCE_SCATTER) {
    wanted_ =
        elements(operation == ADV_SCATTER ? root_ : all, sum_before(counts_, me), counts_[me]);
  } else {
    for (int rank = 0; rank < all; ++rank) {
      std::uint64_t first = 0;
      for (int before = 0; before < me && !gathers; ++before) {
        first += count_of(rank, before);
      }
      const Bytes block = elements(rank, first, gathers ? counts_[rank] : output_counts_[rank]);
      wanted_.insert(wanted_.end(), block.begin(), block.end());
    }
  }
}

// In place, two ranks must swap blocks of one length.
std::uint64_t Collective::count_of(int from, int to) const {
  const std::array shares{trial_.count, std::size_t{0}, trial_.count / 2 + 1};
  return shares.at(trial_.uneven ? (to + from * (trial_.in_place ? 1 : 2)) % 3 : 0);
}

Bytes Collective::elements(int rank, std::uint64_t first, std::uint64_t count) const {
  const Bytes& period = periods_.at(rank);
  const std::size_t size = memory::size_of_type(trial_.type);
  Bytes bytes(count * size);
  for (std::size_t at = 0, from = first % kPeriod * size; at < bytes.size(); from = 0) {
    const std::size_t part = std::min(period.size() - from, bytes.size() - at);
    std::memcpy(&bytes[at], &period[from], part);
    at += part;
  }
  return bytes;
}

Request Collective::post(const Options& options) const {
  adv_collective call = ADV_INIT(adv_collective);
  call.operation = trial_.operation;
  call.type = trial_.type;
  call.reduction = trial_.reduction;
  call.root = root_;
  call.input = input_.data();
  call.output = output_.data();
  call.count = trial_.count;
  call.counts = trial_.uneven ? counts_.data() : nullptr;
  call.output_counts = trial_.uneven ? output_counts_.data() : nullptr;
  return group_.run(call, options);
}

void Collective::check(Request request) const {
  SCOPED_TRACE(testing::Message() << "rank " << group_.rank() << " of " << group_.size()
                                  << ", operation " << trial_.operation << ", count "
                                  << trial_.count << ", type " << trial_.type << ", reduction "
                                  << trial_.reduction << (trial_.uneven ? ", uneven" : "")
                                  << (trial_.in_place ? ", in place" : ""));
  ASSERT_TRUE(ends_with(request, Errc::ok));
  for (std::size_t index = 0; index < arrays_.size(); ++index) {
    EXPECT_TRUE(arrays_[index].holds(final_[index])) << "array " << index;
  }
}

}  // namespace adverb::conformance
