// What --check puts into a collective, and what must come out.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "perf/coll/operation.hpp"

namespace adverb::perf::coll {

/// Where a rank's input or output lies in its memory, in bytes.
struct Extent {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

/// One rank's part in the calls of one size.
class Part {
 public:
  Part(const Work& work, std::uint64_t count, std::uint32_t rank, std::uint32_t ranks);

  /// Either is empty if this rank has no use for it.
  [[nodiscard]] Extent input() const { return input_; }
  [[nodiscard]] Extent output() const { return output_; }
  /// The memory that both need, which is the same on every rank.
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }

  /// Writes the input of call number `call`, and spoils the rest.
  void fill(std::span<std::byte> memory, std::uint64_t call) const;
  /// Describes the first wrong element of the output, if there is one.
  [[nodiscard]] std::optional<std::string> verify(std::span<const std::byte> memory,
                                                  std::uint64_t call) const;

 private:
  [[nodiscard]] std::uint64_t number_of(std::uint64_t call, std::uint64_t source,
                                        std::uint64_t block) const;

  Work work_;
  std::uint64_t block_;  ///< In bytes.
  std::uint32_t rank_;
  std::uint32_t ranks_;
  Extent input_;
  Extent output_;
  std::uint64_t bytes_ = 0;
};

}  // namespace adverb::perf::coll
