// The collectives by name, and the rules of nccl-tests for their sizes and bandwidths.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "adverb/adverb.h"

namespace adverb::perf::coll {

struct Operation {
  /// Whether its size is that of one block for each rank.
  [[nodiscard]] constexpr bool has_blocks() const { return input_blocks || output_blocks; }

  std::string_view name;
  std::string_view alias;
  std::uint32_t code;
  bool rooted = false;
  bool reduces = false;
  bool input_blocks = false;
  bool output_blocks = false;
};

inline constexpr auto kOperations = std::to_array<Operation>({
    {"barrier", "", ADV_BARRIER},
    {"broadcast", "bcast", ADV_BROADCAST, true},
    {"reduce", "", ADV_REDUCE, true, true},
    {"allreduce", "", ADV_ALLREDUCE, false, true},
    {"gather", "", ADV_GATHER, true, false, false, true},
    {"scatter", "", ADV_SCATTER, true, false, true, false},
    {"allgather", "", ADV_ALLGATHER, false, false, false, true},
    {"reduce_scatter", "reduce_scatter_block", ADV_REDUCE_SCATTER, false, true, true, false},
    {"all_to_all", "", ADV_ALL_TO_ALL, false, false, true, true},
});

struct ElementType {
  [[nodiscard]] constexpr bool floating() const { return code >= ADV_FLOAT16; }

  std::string_view name;
  std::string_view alias;
  std::uint32_t code;
  std::uint32_t bytes;
};

inline constexpr auto kTypes = std::to_array<ElementType>({
    {"uint8", "byte", ADV_UINT8, 1},
    {"int8", "char", ADV_INT8, 1},
    {"uint16", "", ADV_UINT16, 2},
    {"int16", "short", ADV_INT16, 2},
    {"uint32", "", ADV_UINT32, 4},
    {"int32", "int", ADV_INT32, 4},
    {"uint64", "", ADV_UINT64, 8},
    {"int64", "", ADV_INT64, 8},
    {"float16", "half", ADV_FLOAT16, 2},
    {"bfloat16", "bf16", ADV_BFLOAT16, 2},
    {"float32", "float", ADV_FLOAT32, 4},
    {"float64", "double", ADV_FLOAT64, 8},
});

struct Combining {
  std::string_view name;
  std::string_view alias;
  std::uint32_t code;
};

inline constexpr auto kReductions = std::to_array<Combining>({
    {"sum", "", ADV_SUM},
    {"product", "prod", ADV_PRODUCT},
    {"min", "", ADV_MIN},
    {"max", "", ADV_MAX},
    {"average", "avg", ADV_AVERAGE},
    {"bit_and", "band", ADV_BIT_AND},
    {"bit_or", "bor", ADV_BIT_OR},
    {"bit_xor", "bxor", ADV_BIT_XOR},
});

/// What each rank calls, whatever the size.
struct Work {
  /// The elements in each block, or in the buffer, that fit `size` bytes.
  [[nodiscard]] constexpr std::uint64_t count_for(std::uint64_t size, std::uint64_t ranks) const {
    return size / size_for(1, ranks);
  }
  /// The bytes in the larger buffer.
  [[nodiscard]] constexpr std::uint64_t size_for(std::uint64_t count, std::uint64_t ranks) const {
    return count * type.bytes * (operation.has_blocks() ? ranks : 1);
  }
  /// Bus bandwidth over algorithm bandwidth: the share of the size that one rank's link must carry.
  [[nodiscard]] constexpr double bus_factor(double ranks) const {
    const double others = (ranks - 1) / ranks;
    return operation.code == ADV_ALLREDUCE ? 2 * others : operation.has_blocks() ? others : 1;
  }

  Operation operation = kOperations.front();
  ElementType type = kTypes[ADV_FLOAT32];
  Combining reduction = kReductions[ADV_SUM];
  std::uint32_t root = 0;
  bool in_place = false;
};

}  // namespace adverb::perf::coll
