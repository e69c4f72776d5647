#pragma once

#include "gpudirect/gpu.hpp"
#include "memory/accelerator.hpp"

namespace adverb::gpudirect {

/// As Accelerator::combine.
[[nodiscard]] std::unique_ptr<memory::Fence> start_combining(const std::shared_ptr<Gpu>& gpu,
                                                             memory::Combination work);

}  // namespace adverb::gpudirect
