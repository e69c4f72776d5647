#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "memory/region.hpp"
#include "memory/stager.hpp"

namespace adverb::protocol {

/// The user's memory for one operation: one run of bytes, or several pieces taken as one.
class Payload {
 public:
  struct Piece {
    /// Its bytes among the payload's first `end`.
    [[nodiscard]] std::span<std::byte> before(std::uint64_t end) const noexcept {
      return {data, std::min(size, end - start)};
    }
    [[nodiscard]] const memory::Registration* pin_on(std::size_t rail) const noexcept {
      if (rail == 0) {
        return pin.get();
      }
      return rail <= rail_pins.size() ? rail_pins[rail - 1].get() : nullptr;
    }

    std::byte* data;
    std::uint64_t size;   ///< Never zero.
    std::uint64_t start;  ///< Its offset in the payload.
    std::uint64_t place;  ///< One-sided: its offset in the peer's exposed memory.
    memory::Pin pin;
    std::vector<memory::Pin> rail_pins;  ///< For rails 1 and up.
    memory::Place where;
  };

  void assign(const void* data, std::uint64_t size) noexcept {
    data_ = static_cast<std::byte*>(const_cast<void*>(data));
    size_ = size;
  }
  /// Adds a piece to a payload that has only had pieces added.
  void append(void* data, std::uint64_t size, std::uint64_t place = 0);

  /// Becomes a copy of its bytes on the host, unless it is that. If it throws, nothing has changed.
  void keep_copy();

  /// Finds out where its memory is, which is otherwise taken to be on the host. False if the GPUs'
  /// driver does not know all of it. Throws an os::Error.
  bool locate(memory::Accelerator& accelerator);
  /// Some piece is. Then `read` and `write` go through the `stager`, and may throw an os::Error.
  [[nodiscard]] bool on_device() const noexcept { return stager_ != nullptr; }
  [[nodiscard]] memory::Stager& stager() const noexcept { return *stager_; }

  [[nodiscard]] std::uint64_t size() const noexcept { return size_; }
  /// The start of a payload that was assigned.
  [[nodiscard]] std::byte* run() const noexcept { return data_; }
  [[nodiscard]] std::span<Piece> pieces();
  /// Those that hold the first `end` bytes.
  [[nodiscard]] std::span<Piece> pieces_before(std::uint64_t end);
  /// The piece that holds byte `offset`.
  [[nodiscard]] Piece& piece_at(std::uint64_t offset);
  /// The contiguous bytes from `offset`, which is within the payload.
  [[nodiscard]] std::span<std::byte> run_at(std::uint64_t offset);

  void read(std::uint64_t offset, std::span<std::byte> to) {
    if (!pieces_.empty()) [[unlikely]] {
      gather(offset, to);
    } else if (!to.empty()) {
      std::memcpy(to.data(), data_ + offset, to.size());
    }
  }

  void write(std::uint64_t offset, std::span<const std::byte> from) {
    if (!pieces_.empty()) [[unlikely]] {
      scatter(offset, from);
    } else if (!from.empty()) {
      std::memcpy(data_ + offset, from.data(), from.size());
    }
  }

  void unpin() noexcept {
    for (Piece& piece : pieces_) {
      piece.pin.reset();
      piece.rail_pins.clear();
    }
  }
  /// Afterwards nothing that it has started touches the memory.
  void let_go() noexcept {
    if (!pieces_.empty()) {
      unpin();
      stager_.reset();
    }
  }

 private:
  void gather(std::uint64_t offset, std::span<std::byte> to);
  void scatter(std::uint64_t offset, std::span<const std::byte> from);

  std::byte* data_ = nullptr;
  std::uint64_t size_ = 0;
  std::vector<Piece> pieces_;  // Empty for one run, until something needs it as a piece.
  std::unique_ptr<memory::Stager> stager_;
  std::unique_ptr<std::byte[]> copy_;
};

}  // namespace adverb::protocol
