#include "collective/call.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <tuple>

#include "memory/combination.hpp"
#include "os/error.hpp"

namespace adverb::collective {
namespace {

using Counts = std::span<const std::uint64_t>;

constexpr std::array kOperationNames{"barrier",   "broadcast",      "reduce",
                                     "allreduce", "gather",         "allgather",
                                     "scatter",   "reduce-scatter", "all-to-all"};
constexpr std::array kTypeNames{"uint8",  "int8",  "uint16",  "int16",    "uint32",  "int32",
                                "uint64", "int64", "float16", "bfloat16", "float32", "float64"};
constexpr std::array kReductionNames{"sum", "product", "min", "max", "average", "and", "or", "xor"};

[[noreturn]] void refuse(std::uint32_t operation, std::string_view problem) {
  throw os::Error(ADV_ERR_INVALID_ARGUMENT,
                  fmt::format("{}: {}.", kOperationNames.at(operation), problem));
}

bool has_root(std::uint32_t operation) {
  return operation == ADV_BROADCAST || operation == ADV_REDUCE || operation == ADV_GATHER ||
         operation == ADV_SCATTER;
}

bool reduces(std::uint32_t operation) {
  return operation == ADV_REDUCE || operation == ADV_ALLREDUCE || operation == ADV_REDUCE_SCATTER;
}

std::uint64_t mix_all(std::uint64_t hash, Counts counts) {
  return std::accumulate(counts.begin(), counts.end(), hash, mix);
}

Terms named_terms(const adv_collective& posted, std::uint32_t size) {
  const std::uint32_t operation = posted.operation;
  if (operation >= kOperationNames.size()) {
    throw os::Error(ADV_ERR_INVALID_ARGUMENT,
                    fmt::format("a collective's operation is {}, which this version of the library "
                                "lacks. Pass one from ADV_BARRIER to ADV_ALL_TO_ALL.",
                                operation));
  }
  const Terms terms{.operation = operation,
                    .type = operation != ADV_BARRIER ? posted.type : 0,
                    .reduction = reduces(operation) ? posted.reduction : 0,
                    .root = has_root(operation) ? posted.root : 0};
  if (terms.type >= kTypeNames.size()) {
    refuse(operation, fmt::format("{} is no type. Pass one such as ADV_FLOAT32", terms.type));
  }
  if (terms.reduction >= kReductionNames.size()) {
    refuse(operation, fmt::format("{} is no reduction. Pass one such as ADV_SUM", terms.reduction));
  }
  if (terms.reduction >= ADV_BIT_AND && terms.type >= ADV_FLOAT16) {
    refuse(operation, fmt::format("a bitwise {} takes integers, not {}",
                                  kReductionNames[terms.reduction], kTypeNames[terms.type]));
  }
  if (terms.root >= size) {
    refuse(operation, fmt::format("the root is {}, and the group's ranks are 0 to {}",
                                  static_cast<std::int32_t>(terms.root), size - 1));
  }
  return terms;
}

// The bytes of the first `blocks` blocks.
std::uint64_t bytes_of(const Call& call, Counts counts, std::uint64_t blocks) {
  std::uint64_t total = 0;
  bool overflow = counts.empty() && __builtin_mul_overflow(call.block, blocks, &total);
  for (const std::uint64_t count : counts.first(counts.empty() ? 0 : blocks)) {
    overflow |= __builtin_add_overflow(total, count, &total);
  }
  if (overflow || __builtin_mul_overflow(total, call.element, &total) || total > PTRDIFF_MAX) {
    refuse(call.terms.operation, "its counts are more than any memory holds");
  }
  return total;
}

// For buffers that overlap.
void check_in_place(const Call& call, std::uint32_t rank) {
  const std::uint32_t operation = call.terms.operation;
  const auto input = reinterpret_cast<std::uintptr_t>(call.input.data());
  const auto output = reinterpret_cast<std::uintptr_t>(call.output.data());
  if (operation == ADV_GATHER || operation == ADV_ALLGATHER) {
    if (input != output + bytes_of(call, call.counts, rank)) {
      refuse(operation, "the input overlaps the output. In place, it is this rank's block of that");
    }
  } else if (operation == ADV_SCATTER || operation == ADV_REDUCE_SCATTER) {
    if (output != input + bytes_of(call, call.counts, rank)) {
      refuse(operation, "the output overlaps the input. In place, it is this rank's block of that");
    }
  } else if (input != output) {
    refuse(operation, "the input overlaps the output. In place, they are the same");
  }
}

inline void place_buffers(Call& call, const adv_collective& posted, std::uint64_t input_bytes,
                          std::uint64_t output_bytes, std::uint32_t rank) {
  if (posted.output == nullptr && output_bytes != 0) {
    refuse(call.terms.operation, "the output is null, and this rank needs one");
  }
  if (posted.input == nullptr && input_bytes != 0) {
    refuse(call.terms.operation, "the input is null, and this rank needs one");
  }
  call.input = {static_cast<const std::byte*>(posted.input), input_bytes};
  call.output = {static_cast<std::byte*>(posted.output), output_bytes};
  const auto input = reinterpret_cast<std::uintptr_t>(posted.input);
  const auto output = reinterpret_cast<std::uintptr_t>(posted.output);
  if (input + input_bytes > output && output + output_bytes > input && input_bytes != 0 &&
      output_bytes != 0) {
    check_in_place(call, rank);
  }
}

void check_exchange(const Call& call, std::uint32_t rank, std::uint32_t size) {
  const auto alike = [&](std::uint32_t peer) {
    return (call.counts.empty() ? call.block : call.counts[peer]) ==
           (call.output_counts.empty() ? call.block : call.output_counts[peer]);
  };
  if (!alike(rank)) {
    refuse(ADV_ALL_TO_ALL,
           "this rank's own block has one count in the input and another in the "
           "output");
  }
  const bool in_place = call.input.data() == call.output.data() && !call.input.empty();
  for (std::uint32_t peer = 0; in_place && peer < size; ++peer) {
    if (!alike(peer)) {
      refuse(ADV_ALL_TO_ALL, "in place, the input and the output need the same counts");
    }
  }
}

}  // namespace

std::string Terms::text() const {
  std::string words = kOperationNames.at(operation);
  if (reduces(operation)) {
    words += fmt::format(" ({})", kReductionNames.at(reduction));
  }
  if (operation == ADV_ALL_TO_ALL) {
    words += fmt::format(" of {}", kTypeNames.at(type));
  } else if (operation != ADV_BARRIER) {
    const char* const spread = operation < ADV_GATHER ? "" : " for each rank";
    words += fmt::format(" of {} {}{}", count, kTypeNames.at(type),
                         uneven ? " in uneven blocks" : spread);
  }
  return has_root(operation) ? fmt::format("{} with root {}", words, root) : words;
}

Call::Call(const adv_collective& posted, std::uint32_t rank, std::uint32_t size)
    : terms(named_terms(posted, size)), element(memory::size_of_type(terms.type)) {
  const std::uint32_t operation = terms.operation;
  const bool exchanges = operation == ADV_ALL_TO_ALL;
  block = operation != ADV_BARRIER ? posted.count : 0;
  if (operation >= ADV_GATHER && posted.counts != nullptr) {
    counts = {posted.counts, size};
  }
  if (exchanges && posted.output_counts != nullptr) {
    output_counts = {posted.output_counts, size};
  }
  // Ranks may say the same in two ways.
  if (!exchanges && !counts.empty() && std::ranges::count(counts, counts[0]) == size) {
    block = std::exchange(counts, {})[0];
  }

  const std::uint64_t all = bytes_of(*this, counts, operation >= ADV_GATHER ? size : 1);
  const std::uint64_t own = (counts.empty() ? block : counts[rank]) * element;
  const bool at_root = rank == terms.root || !has_root(operation);
  std::uint64_t input_bytes = operation == ADV_BROADCAST ? 0 : own;
  std::uint64_t output_bytes = at_root || operation == ADV_BROADCAST ? all : 0;
  if (exchanges) {
    input_bytes = all;
    output_bytes = bytes_of(*this, output_counts, size);
  } else if (operation >= ADV_SCATTER) {
    input_bytes = at_root ? all : 0;
    output_bytes = own;
  }
  place_buffers(*this, posted, input_bytes, output_bytes, rank);

  // The lengths of an all-to-all are each pair's own business.
  if (exchanges) {
    check_exchange(*this, rank, size);
  } else {
    terms.uneven = !counts.empty();
    terms.count = terms.uneven ? all / element : block;
  }
  const std::uint64_t named =
      std::uint64_t{terms.root} << 32 | operation << 16 | terms.type << 8 | terms.reduction;
  terms.signature = mix_all(mix(mix(kVersion, named), terms.count), exchanges ? Counts() : counts);
}

std::uint64_t Call::plan_key() const noexcept {
  if (terms.operation != ADV_ALL_TO_ALL) {
    return terms.signature;
  }
  const std::uint64_t form = (input.data() == output.data() ? 1 : 0) | (counts.empty() ? 2 : 0);
  return mix_all(mix_all(mix(mix(terms.signature, block), form), counts), output_counts);
}

const Call& CallChecker::check(const adv_collective& posted) {
  const auto form = [](const adv_collective& of) {
    return std::tie(of.operation, of.type, of.reduction, of.root, of.count, of.counts,
                    of.output_counts);
  };
  // What counts point to may have changed.
  if (form(posted) == form(posted_) && posted.counts == nullptr &&
      posted.output_counts == nullptr) {
    place_buffers(last_, posted, last_.input.size(), last_.output.size(), rank_);
  } else {
    last_ = Call(posted, rank_, size_);
    posted_ = posted;
  }
  return last_;
}

}  // namespace adverb::collective
