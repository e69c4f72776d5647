// A GPU's physical memory, and how other processes find it.
#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <list>
#include <memory>

#include "tests/model/cuda/model.hpp"

namespace adverb::model::cuda {

constexpr size_t kGpuPage = size_t{64} << 10;
constexpr size_t kGranularity = size_t{2} << 20;

constexpr size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

/// Owns a range of mapped addresses.
using Mapped = std::shared_ptr<std::byte>;
/// Null if mmap fails.
Mapped map_memory(size_t size, int protection, int flags, int fd = -1);

/// What a block's file starts with. Every process that has the block shares it.
struct Header {
  enum class Use : uint64_t { allocation = 0x6375'6d65'6d00, pool, pool_memory, physical };

  Use use;
  uint64_t serial;  ///< Random.
  uint64_t pool;    ///< The serial of its pool.
  pid_t owner;
  std::array<char, 32> bus_id;
  size_t size;
  size_t skew;       ///< Where the allocation starts in the block.
  size_t requested;  ///< The allocation's size.
  CUmemAllocationProp properties;
  std::atomic<bool> freed;
};

/// What a legacy IPC handle or an exported pool pointer holds.
struct Ticket {
  pid_t owner;
  int fd;
  uint64_t serial;
};

class Block {
 public:
  /// The header's share of the file. It suits any size of page.
  static constexpr size_t kDataOffset = kGpuPage;

  /// Each gives null on failure, or if the file is no block for this `use`.
  static std::shared_ptr<Block> create(Header::Use use, const std::string& bus_id, size_t size);
  static std::shared_ptr<Block> open(Header::Use use, int fd);
  static std::shared_ptr<Block> open(Header::Use use, const Ticket& ticket);

  explicit Block(int fd) : fd_(fd) {}
  ~Block();
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

  [[nodiscard]] Header& header() const { return *reinterpret_cast<Header*>(file_.get()); }
  [[nodiscard]] std::byte* data() const { return file_.get() + kDataOffset; }
  [[nodiscard]] int fd() const { return fd_; }
  [[nodiscard]] Ticket ticket() const;
  /// A new descriptor, or -1.
  [[nodiscard]] int share() const;

  /// Keeps a card's write back until `reveal`.
  void hide(size_t offset, std::span<const std::byte> bytes);
  [[nodiscard]] bool hides(size_t offset, size_t size) const;
  void reveal();

 private:
  struct Write {
    size_t offset;
    std::vector<std::byte> bytes;
  };

  int fd_;
  Mapped file_;
  std::list<Write> hidden_;  // Oldest first.
};

}  // namespace adverb::model::cuda
