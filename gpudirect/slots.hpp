#pragma once

#include <vector>

#include "gpudirect/gpu.hpp"
#include "memory/accelerator.hpp"

namespace adverb::gpudirect {

/// The slots of the host and of each GPU, made on demand. They are kept, since freeing or unpinning
/// one may wait for running kernels. Any thread may call it.
class Slots : public std::enable_shared_from_this<Slots> {
 public:
  /// Null if too many are out. Throws an os::Error.
  [[nodiscard]] std::shared_ptr<memory::Slot> take(Gpus& gpus, int device, bool on_host);

 private:
  struct Pool {
    std::vector<std::shared_ptr<memory::Slot>> spare;
    std::size_t out = 0;
  };

  void give_back(Pool& pool, const std::shared_ptr<memory::Slot>& slot) noexcept;

  const unsigned generation_ = os::fork_generation;
  std::mutex mutex_;
  std::map<int, Pool> pools_;  // By GPU; the host's is at -1.
};

}  // namespace adverb::gpudirect
