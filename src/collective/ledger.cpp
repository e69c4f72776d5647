#include "collective/ledger.hpp"

#include <algorithm>
#include <boost/icl/interval_map.hpp>
#include <charconv>
#include <vector>

#include "collective/call.hpp"
#include "collective/packed_counts.hpp"

namespace adverb::collective {
namespace {

// An entry of an interval map takes about 64 bytes, so these take half a mebibyte.
constexpr std::size_t kMostRecentEntries = 8192;
// A longer series of names takes less room as one entry of an interval map.
constexpr std::uint64_t kMostPackedOfSeries = 8;

// Names whose last numbers are consecutive get consecutive hashes. Only the low 32 bits of a number
// count up, since an id would lose the highest.
std::uint64_t hash_of_name(std::string_view name) noexcept {
  constexpr std::string_view kDigits = "0123456789";
  constexpr std::size_t kMostDigits = 18;  // So the number is below 2^60.
  if (name.empty()) {
    return 0;
  }
  const std::size_t end = name.find_last_of(kDigits) + 1;
  const std::size_t digits =
      std::min(end - (name.substr(0, end).find_last_not_of(kDigits) + 1), kMostDigits);
  std::uint64_t number = 0;
  std::from_chars(name.data() + end - digits, name.data() + end, number);
  std::uint64_t hash = mix(mix(mix(name.size(), end), digits), number >> 32);
  for (const std::string_view part : {name.substr(0, end - digits), name.substr(end)}) {
    for (const char letter : part) {
      hash = mix(hash, static_cast<unsigned char>(letter));
    }
  }
  return 1 + (hash >> (65 - PackedCounts::kNameBits)) + static_cast<std::uint32_t>(number);
}

}  // namespace

// Groups that count up get consecutive ids, which cannot collide however many live at once.
std::uint64_t GroupKey::id() const noexcept {
  const std::uint64_t series = mix(members, name == 0 ? 0 : ordinal + 1) >> (64 - kIdBits);
  return (series + (name == 0 ? ordinal : name)) & kIdMask;
}

struct Ledger::Counts {
  using ByName = boost::icl::interval_map<std::uint64_t, std::uint64_t>;

  // If it throws, some counts are kept twice, which does no harm.
  void pack_recent() {
    std::vector<PackedCounts::Entry> entries;
    for (const auto& segment : recent) {
      const auto& [names, count] = segment;
      if (boost::icl::length(names) > kMostPackedOfSeries || count > PackedCounts::kMostCount) {
        series.set(segment);
        continue;
      }
      for (auto name = boost::icl::first(names); name <= boost::icl::last(names); ++name) {
        entries.emplace_back(name, count);
      }
    }
    packed.add(std::move(entries));
    recent.clear();
  }

  std::vector<std::uint64_t> members;
  std::uint64_t unnamed = 0;
  ByName recent;
  ByName series;  // What has left `recent`, and is not in `packed`.
  PackedCounts packed;
};

Ledger::Ledger() = default;
Ledger::~Ledger() = default;

std::uint64_t Ledger::count(const GroupKey& key) const noexcept {
  const auto found = by_members_.find(key.members);
  if (found == by_members_.end()) {
    return 0;
  }
  const Counts& counts = *found->second;
  return key.name == 0 ? counts.unnamed
                       : std::max({counts.recent(key.name), counts.series(key.name),
                                   counts.packed.find(key.name)});
}

GroupKey Ledger::next_key(std::span<const std::uint64_t> members,
                          std::string_view name) const noexcept {
  GroupKey key{.members = members.size(), .name = hash_of_name(name)};
  for (const std::uint64_t member : members) {
    key.members = mix(key.members, member);
  }
  key.ordinal = count(key);
  return key;
}

void Ledger::record(const GroupKey& key, std::span<const std::uint64_t> members) {
  auto found = by_members_.find(key.members);
  if (found == by_members_.end()) {
    auto counts = std::make_unique<Counts>();
    counts->members.assign(members.begin(), members.end());
    found = by_members_.emplace(key.members, std::move(counts)).first;
  }
  Counts& counts = *found->second;
  if (key.name == 0) {
    ++counts.unnamed;
  } else {
    if (counts.recent.iterative_size() >= kMostRecentEntries) {
      counts.pack_recent();
    }
    counts.recent.set(Counts::ByName::element_type(key.name, key.ordinal + 1));
  }
  for (const std::uint64_t member : members) {
    note_found(member);
  }
}

void Ledger::note_lost(std::uint64_t engine_id) noexcept try {
  lost_earlier_.erase(engine_id);
  lost_lately_.insert(engine_id);
  if (lost_lately_.size() < kLostPeersKept) {
    return;
  }
  std::erase_if(by_members_, [&](const auto& entry) {
    return std::ranges::any_of(entry.second->members, [&](std::uint64_t member) {
      return lost_earlier_.contains(member);
    });
  });
  lost_earlier_.swap(lost_lately_);
  lost_lately_.clear();
} catch (const std::bad_alloc&) {
  // The counts of that engine's groups then stay.
}

void Ledger::note_found(std::uint64_t engine_id) noexcept {
  lost_lately_.erase(engine_id);
  lost_earlier_.erase(engine_id);
}

}  // namespace adverb::collective
