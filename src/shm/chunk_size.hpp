#pragma once

#include <algorithm>
#include <cstddef>

#include "os/clock.hpp"
#include "shm/lane.hpp"

namespace adverb::shm {

/// Cuts reads into chunks as long as the copy's measured speed allows: each costs a system call,
/// and holds up the engine's other work.
class ChunkSize {
 public:
  static constexpr std::size_t kLeastLongest = std::size_t{128} << 10;
  static constexpr std::size_t kMostLongest = std::size_t{4} << 20;

  [[nodiscard]] std::size_t longest() const { return longest_; }

  /// Equal chunks, an even number of them, so that both sides finish together.
  [[nodiscard]] std::size_t of(std::size_t size) const {
    const std::size_t chunks = 2 * (1 + ((size - 1) / (2 * longest_)));
    return std::max(kShortest, (1 + ((size - 1) / (chunks * kLine))) * kLine);
  }

  /// One chunk took this long.
  void note(std::size_t bytes, os::Duration time) {
    if (2 * bytes <= longest_) {
      return;
    }
    const int vote = time > kLongestTime ? -1 : (time * longest_ < kShortTime * bytes ? 1 : 0);
    votes_ = vote * votes_ > 0 ? votes_ + vote : vote;
    if (votes_ == vote * kVotes && vote != 0) {
      longest_ = std::clamp(vote > 0 ? 2 * longest_ : longest_ / 2, kLeastLongest, kMostLongest);
      votes_ = 0;
    }
  }

 private:
  // Below this, a second system call costs more than sharing the copy saves.
  static constexpr std::size_t kShortest = std::size_t{16} << 10;
  static constexpr std::chrono::microseconds kLongestTime{200};
  // Twice this is well within that, so the size comes to rest.
  static constexpr std::chrono::microseconds kShortTime{60};
  // So many chunks in a row must agree, since any one may have met page faults or the scheduler.
  static constexpr int kVotes = 4;

  std::size_t longest_ = std::size_t{512} << 10;
  int votes_ = 0;
};

}  // namespace adverb::shm
