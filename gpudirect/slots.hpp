#pragma once

#include <deque>

#include "gpudirect/gpu.hpp"
#include "gpudirect/janitor.hpp"
#include "memory/accelerator.hpp"

namespace adverb::gpudirect {

/// The slots of the host and of each GPU, made on demand. Any thread may call it.
class Slots : public std::enable_shared_from_this<Slots> {
 public:
  /// Null if too many are out. Throws an os::Error.
  [[nodiscard]] std::shared_ptr<memory::Slot> take(Gpus& gpus, Janitor& janitor, int device,
                                                   bool on_host);
  /// For the janitor.
  bool sweep();

 private:
  struct Spare {
    std::shared_ptr<memory::Slot> slot;
    os::Deadline since;
  };
  struct Pool {
    std::deque<Spare> spare;  // Oldest first.
    std::size_t out = 0;
  };

  void give_back(Pool& pool, const std::shared_ptr<memory::Slot>& slot) noexcept;

  const unsigned generation_ = os::fork_generation;
  std::mutex mutex_;
  std::map<int, Pool> pools_;  // By GPU; the host's is at -1.
};

}  // namespace adverb::gpudirect
