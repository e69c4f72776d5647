#pragma once

#include <cstdint>
#include <memory>

#include "memory/accelerator.hpp"
#include "os/load_watch.hpp"
#include "os/log.hpp"

namespace adverb::gpudirect {

struct Options {
  /// How cards may reach a GPU's memory. kAuto is kOn for cards that are near it.
  enum class Direct : std::uint8_t { kAuto, kOn, kOff, kDmabuf, kPeermem };

  Direct direct = Direct::kAuto;
  bool ipc = true;  ///< Without it, only slots on the host are offered or opened.
};

/// Tells whether the program has loaded libcuda.so.1. While it has not, all memory is the host's.
extern constinit os::LoadWatch driver_watch;

/// Cheap: it does nothing until it meets the driver. Null in a build without the CUDA toolkit.
[[nodiscard]] std::shared_ptr<memory::Accelerator> make_accelerator(const Options& options,
                                                                    const os::Log& log);

}  // namespace adverb::gpudirect
