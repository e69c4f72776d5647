#pragma once

#include <boost/intrusive/slist.hpp>
#include <cstddef>
#include <cstdint>
#include <span>

#include "memory/block_cache.hpp"
#include "protocol/wire.hpp"

namespace adverb::protocol {

/// Copies of the records that one session has sent and its peer has not acknowledged, for sending
/// again over another link. Records that can be made anew, such as rendezvous data, are left out.
class Backlog {
 public:
  /// What the backlogs of one engine share.
  struct Store {
    memory::BlockCache blocks;
    std::uint64_t bytes = 0;
    std::uint64_t budget = 0;
  };

  struct Record {
    RecordHead head;
    std::span<const std::byte> body;
    std::uint32_t& done;  ///< For a record that is sent again in parts. It starts at zero.
  };

  explicit Backlog(Store& store) noexcept : store_(store) {}
  Backlog(const Backlog&) = delete;
  Backlog& operator=(const Backlog&) = delete;
  ~Backlog() { clear(); }

  /// Takes what matters of the `records` of frame `number`. False if nothing does.
  bool keep(std::uint64_t number, std::span<const std::byte> records);
  /// Forgets the frames up to `number`.
  void trim(std::uint64_t number) noexcept {
    while (!kept_.empty() && kept_.front().number <= number) {
      free_first(kept_);
    }
  }
  void clear() noexcept;

  /// Memory is getting short, so the peer should acknowledge at once.
  [[nodiscard]] bool wants_ack() const noexcept {
    return store_.bytes > store_.budget / 2 && bytes_ >= kFloor / 2;
  }
  /// No more messages should leave until it has.
  [[nodiscard]] bool full() const noexcept {
    return store_.bytes > store_.budget && bytes_ >= kFloor;
  }

  /// All that is kept has been lost. It goes ahead of what an earlier rewind has left.
  void rewind() noexcept { lost_.splice_after(lost_.before_begin(), kept_); }
  [[nodiscard]] bool has_lost() const noexcept { return !lost_.empty(); }
  [[nodiscard]] Record first_lost() noexcept;
  void pop_lost() noexcept;

 private:
  // What a session may keep whatever the others do, so that a stopped peer blocks nobody.
  static constexpr std::uint64_t kFloor = std::uint64_t{32} << 10;

  // The records of one frame follow it in memory.
  struct Block : boost::intrusive::slist_base_hook<
                     boost::intrusive::link_mode<boost::intrusive::normal_link>> {
    [[nodiscard]] std::byte* records() noexcept { return reinterpret_cast<std::byte*>(this + 1); }

    std::uint64_t number = 0;
    std::uint32_t size = 0;
    std::uint32_t next_record = 0;
    std::uint32_t done = 0;
  };
  using Blocks = boost::intrusive::slist<Block, boost::intrusive::cache_last<true>,
                                         boost::intrusive::constant_time_size<false>>;

  void free_first(Blocks& blocks) noexcept;

  Store& store_;
  Blocks kept_;
  Blocks lost_;
  std::uint64_t bytes_ = 0;
};

}  // namespace adverb::protocol
