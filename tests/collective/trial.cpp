#include "tests/collective/trial.hpp"

#include <algorithm>
#include <numeric>

namespace adverb::test {
namespace {

using Words = std::vector<std::uint32_t>;

constexpr std::size_t kGuardWords = 16;
constexpr std::uint32_t kGuard = 0xdeadbeef;

std::uint64_t block_count(const Trial& trial, std::uint32_t from, std::uint32_t to) {
  if (!trial.uneven) {
    return trial.count;
  }
  // In place, a pair must swap blocks of one length.
  const std::uint32_t mixed = (trial.in_place ? from : 2 * from) + to + trial.root;
  return trial.count * ((mixed % 4) + (trial.root % 2)) / 4;
}

// The block that `from` has for `to`; a buffer without blocks is that for rank 0.
Words block(const Trial& trial, std::uint32_t from, std::uint32_t to, std::uint64_t count) {
  Words words(count);
  std::uint32_t word = (((from * 7919) + to) * 104729) + trial.operation;
  for (std::uint32_t& each : words) {
    each = word += 2654435761U + (2 * from);
  }
  return words;
}

Words combined(const Trial& trial, std::uint32_t to, std::uint64_t count) {
  Words sum(count);
  for (std::uint32_t from = 0; from < trial.size; ++from) {
    std::ranges::transform(sum, block(trial, from, to, count), sum.begin(), std::plus());
  }
  for (std::uint32_t& each : sum) {
    each /= trial.reduction == ADV_AVERAGE ? trial.size : 1;
  }
  return sum;
}

void append(Words& to, const Words& more) { to.insert(to.end(), more.begin(), more.end()); }

struct Contents {
  Words input;
  Words output;
};

Contents contents(const Trial& trial, std::uint32_t rank, const Trial::Buffers& buffers) {
  const std::uint32_t operation = trial.operation;
  const bool is_root = rank == trial.root;
  const std::uint64_t own = operation >= ADV_GATHER ? buffers.counts[rank] : trial.count;
  Contents made;
  if (operation == ADV_BROADCAST) {
    made.output = block(trial, trial.root, 0, own);
  } else if (operation == ADV_REDUCE || operation == ADV_ALLREDUCE) {
    made.input = block(trial, rank, 0, own);
    made.output = combined(trial, 0, is_root || operation == ADV_ALLREDUCE ? own : 0);
  } else if (operation == ADV_GATHER || operation == ADV_ALLGATHER) {
    made.input = block(trial, rank, 0, own);
  } else if (operation == ADV_SCATTER) {
    made.output = block(trial, trial.root, rank, own);
  } else if (operation == ADV_REDUCE_SCATTER) {
    made.output = combined(trial, rank, own);
  }
  for (std::uint32_t other = 0; other < trial.size; ++other) {
    if (operation > ADV_SCATTER || (operation == ADV_SCATTER && is_root)) {
      append(made.input, block(trial, rank, other, buffers.counts[other]));
    }
    if (operation == ADV_ALLGATHER || (operation == ADV_GATHER && is_root)) {
      append(made.output, block(trial, other, 0, buffers.counts[other]));
    } else if (operation == ADV_ALL_TO_ALL) {
      append(made.output, block(trial, other, rank, buffers.output_counts[other]));
    }
  }
  return made;
}

}  // namespace

Trial::Buffers::Buffers(const Trial& trial, std::uint32_t rank)
    : name(trial.text() + " on rank " + std::to_string(rank)) {
  const std::uint32_t operation = trial.operation;
  for (std::uint32_t other = 0; other < trial.size; ++other) {
    counts.push_back(block_count(trial, operation == ADV_ALL_TO_ALL ? rank : 0, other));
    output_counts.push_back(block_count(trial, other, rank));
  }
  const auto [input, output] = contents(trial, rank, *this);
  std::size_t input_at = kGuardWords;
  std::size_t output_at = input_at + input.size() + kGuardWords;
  if (trial.in_place && !input.empty() && !output.empty()) {
    const std::size_t own_at = std::reduce(counts.begin(), counts.begin() + rank);
    output_at = input_at;
    input_at += operation == ADV_GATHER || operation == ADV_ALLGATHER ? own_at : 0;
    output_at += operation == ADV_SCATTER || operation == ADV_REDUCE_SCATTER ? own_at : 0;
  }
  memory.assign(std::max(input_at + input.size(), output_at + output.size()) + kGuardWords, kGuard);
  std::ranges::copy(input, &memory[input_at]);
  expected = memory;
  std::ranges::copy(output, &expected[output_at]);
  if (operation == ADV_BROADCAST && rank == trial.root) {
    memory = expected;
  }
  call.operation = operation;
  call.type = ADV_UINT32;
  call.reduction = trial.reduction;
  call.root = trial.root;
  call.input = input.empty() ? nullptr : &memory[input_at];
  call.output = output.empty() ? nullptr : &memory[output_at];
  call.count = trial.uneven ? 0 : trial.count;
  call.counts = trial.uneven ? counts.data() : nullptr;
  call.output_counts = trial.uneven ? output_counts.data() : nullptr;
}

testing::AssertionResult Trial::Buffers::check() const {
  if (memory == expected) {
    return testing::AssertionSuccess();
  }
  const auto [got, wanted] = std::ranges::mismatch(memory, expected);
  return testing::AssertionFailure() << name << ": word " << got - memory.begin() << " of "
                                     << memory.size() << " is " << *got << ", not " << *wanted;
}

std::vector<Trial> Trial::all(std::uint32_t size, std::uint64_t count) {
  std::vector<Trial> trials{{.size = size}};
  for (std::uint32_t operation = ADV_BROADCAST; operation <= ADV_ALL_TO_ALL; ++operation) {
    for (std::uint32_t form = 0; form < (operation >= ADV_GATHER ? 4U : 2U); ++form) {
      const std::size_t turn = trials.size() + count;
      trials.push_back({size, operation, count, static_cast<std::uint32_t>(turn % size), form >= 2,
                        form % 2 == 1, turn % 2 == 0 ? ADV_SUM : ADV_AVERAGE});
    }
  }
  return trials;
}

std::string Trial::text() const {
  return (testing::Message() << "operation " << operation << " of " << count << " among " << size
                             << ", root " << root << (uneven ? ", uneven" : "")
                             << (in_place ? ", in place" : ""))
      .GetString();
}

}  // namespace adverb::test
