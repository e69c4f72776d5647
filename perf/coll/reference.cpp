#include "perf/coll/reference.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

#include "perf/pattern.hpp"

namespace adverb::perf::coll {
namespace {

static_assert(std::endian::native == std::endian::little, "elements are the low bytes of a word");

// A reduction's elements repeat, so that a large buffer is only copied and compared. The period is
// prime, so that a piece in the wrong place shows.
constexpr std::size_t kPeriod = 1021;
constexpr std::uint64_t kCacheLine = 64;
constexpr std::byte kSpoilt{0xa5};

std::uint64_t scramble(std::uint64_t word) {
  for (int round = 0; round < 2; ++round) {
    word = (word + 1) * 0x9e3779b97f4a7c15;
    word ^= word >> 29;
  }
  return word;
}

// The operands of one element. A few neighbouring ranks give one, and the others the identity, so
// that the result is exact in every type and order, on any number of ranks: bfloat16 counts to 256.
class Operands {
 public:
  Operands(std::uint32_t reduction, std::uint64_t seed, std::uint32_t ranks)
      : reduction_(reduction),
        seed_(scramble(seed)),
        ranks_(ranks),
        givers_(std::min(ranks, reduction == ADV_SUM || reduction == ADV_AVERAGE ? 8U : 5U)) {}

  [[nodiscard]] std::uint64_t of(std::uint32_t rank) const {
    const std::uint64_t place = (rank + (seed_ % ranks_)) % ranks_;
    return place < givers_ ? given(place) : identity();
  }

  [[nodiscard]] std::uint64_t combined() const {
    std::uint64_t all = identity();
    for (std::uint64_t place = 0; place < givers_; ++place) {
      all = combine(all, given(place));
    }
    return all;
  }

 private:
  [[nodiscard]] std::uint64_t given(std::uint64_t place) const {
    const std::uint64_t bits = scramble(seed_ + place);
    if (reduction_ >= ADV_BIT_AND) {
      return bits;
    }
    return reduction_ == ADV_PRODUCT ? 2 + (bits % 2) : 1 + (bits % 15);
  }

  [[nodiscard]] std::uint64_t identity() const {
    switch (reduction_) {
      case ADV_PRODUCT:
        return 1;
      case ADV_MIN:
        return INT8_MAX;
      case ADV_BIT_AND:
        return UINT64_MAX;
      default:
        return 0;
    }
  }

  [[nodiscard]] std::uint64_t combine(std::uint64_t one, std::uint64_t other) const {
    switch (reduction_) {
      case ADV_PRODUCT:
        return one * other;
      case ADV_MIN:
        return std::min(one, other);
      case ADV_MAX:
        return std::max(one, other);
      case ADV_BIT_AND:
        return one & other;
      case ADV_BIT_OR:
        return one | other;
      case ADV_BIT_XOR:
        return one ^ other;
      default:
        return one + other;
    }
  }

  std::uint32_t reduction_;
  std::uint64_t seed_;
  std::uint32_t ranks_;
  std::uint32_t givers_;
};

// The quotient as an element. The short floats are rounded towards zero.
std::uint64_t bits_of(const ElementType& type, std::uint64_t whole, std::uint64_t divisor) {
  const double value = static_cast<double>(whole) / static_cast<double>(divisor);
  const auto single = std::bit_cast<std::uint32_t>(static_cast<float>(value));
  switch (type.code) {
    case ADV_FLOAT64:
      return std::bit_cast<std::uint64_t>(value);
    case ADV_FLOAT32:
      return single;
    case ADV_BFLOAT16:
      return single >> 16;
    case ADV_FLOAT16:
      return whole == 0 ? 0 : (single >> 13) - ((127 - 15) << 10);
    default:
      return whole / divisor;
  }
}

// One period of a rank's input, or without a rank of the result.
std::vector<std::byte> period_of(const Work& work, std::uint64_t block, std::uint64_t number,
                                 std::optional<std::uint32_t> rank, std::uint32_t ranks) {
  const std::size_t width = work.type.bytes;
  const std::uint64_t divisor = !rank && work.reduction.code == ADV_AVERAGE ? ranks : 1;
  std::vector<std::byte> bytes(std::min(block, kPeriod * width));
  for (std::size_t index = 0; index * width < bytes.size(); ++index) {
    const Operands operands(work.reduction.code, (number * kPeriod) + index, ranks);
    const std::uint64_t bits =
        bits_of(work.type, rank ? operands.of(*rank) : operands.combined(), divisor);
    std::memcpy(&bytes[index * width], &bits, width);
  }
  return bytes;
}

std::optional<std::string> compare(const Work& work, std::span<const std::byte> output,
                                   std::span<const std::byte> period) {
  const std::size_t width = work.type.bytes;
  // Only a floating average is rounded: here, and in the library.
  const std::uint64_t slack = work.reduction.code == ADV_AVERAGE && work.type.floating() ? 1 : 0;
  for (std::size_t start = 0; start < output.size(); start += period.size()) {
    const std::size_t length = std::min(period.size(), output.size() - start);
    if (std::memcmp(&output[start], period.data(), length) == 0) {
      continue;
    }
    for (std::size_t at = 0; at < length; at += width) {
      std::uint64_t found = 0;
      std::uint64_t wanted = 0;
      std::memcpy(&found, &output[start + at], width);
      std::memcpy(&wanted, &period[at], width);
      if (std::max(found, wanted) - std::min(found, wanted) > slack) {
        return fmt::format("element {} has the bits {:#x}, not {:#x}.", (start + at) / width, found,
                           wanted);
      }
    }
  }
  return std::nullopt;
}

}  // namespace

Part::Part(const Work& work, std::uint64_t count, std::uint32_t rank, std::uint32_t ranks)
    : work_(work), block_(count * work.type.bytes), rank_(rank), ranks_(ranks) {
  const Operation& operation = work.operation;
  input_.size = block_ * (operation.input_blocks ? ranks : 1);
  output_.size = block_ * (operation.output_blocks ? ranks : 1);
  if (work.in_place) {
    if (operation.input_blocks != operation.output_blocks) {
      (operation.input_blocks ? output_ : input_).offset = rank * block_;
    }
  } else {
    output_.offset = (input_.size + kCacheLine - 1) / kCacheLine * kCacheLine;
  }
  bytes_ = std::max(input_.offset + input_.size, output_.offset + output_.size);
  if (operation.rooted && rank != work.root) {
    const bool to_root = operation.code == ADV_REDUCE || operation.code == ADV_GATHER;
    (to_root ? output_ : input_) = {};
  }
}

std::uint64_t Part::number_of(std::uint64_t call, std::uint64_t source, std::uint64_t block) const {
  return (((call * ranks_) + source) * ranks_) + block;
}

void Part::fill(std::span<std::byte> memory, std::uint64_t call) const {
  std::ranges::fill(memory.subspan(output_.offset, output_.size), kSpoilt);
  for (std::uint64_t index = 0; index * block_ < input_.size; ++index) {
    const std::span block = memory.subspan(input_.offset + (index * block_), block_);
    if (!work_.operation.reduces) {
      fill_pattern(block, number_of(call, rank_, index), Side::kClient);
      continue;
    }
    const std::vector period = period_of(work_, block_, number_of(call, 0, index), rank_, ranks_);
    for (std::size_t start = 0; start < block_; start += period.size()) {
      std::memcpy(&block[start], period.data(), std::min(period.size(), block_ - start));
    }
  }
}

std::optional<std::string> Part::verify(std::span<const std::byte> memory,
                                        std::uint64_t call) const {
  const Operation& operation = work_.operation;
  const std::uint64_t mine = operation.input_blocks ? rank_ : 0;
  for (std::uint64_t index = 0; index * block_ < output_.size; ++index) {
    const std::span block = memory.subspan(output_.offset + (index * block_), block_);
    if (operation.reduces) {
      return compare(work_, block, period_of(work_, block_, number_of(call, 0, mine), {}, ranks_));
    }
    const std::uint64_t source = operation.output_blocks ? index : work_.root;
    std::vector<std::byte> sent(block_);
    fill_pattern(sent, number_of(call, source, mine), Side::kClient);
    if (const auto wrong = compare(work_, block, sent)) {
      return fmt::format("in what rank {} sent, {}", source, *wrong);
    }
  }
  return std::nullopt;
}

}  // namespace adverb::perf::coll
