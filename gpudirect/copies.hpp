#pragma once

#include "gpudirect/gpu.hpp"
#include "memory/accelerator.hpp"

namespace adverb::gpudirect {

/// As Accelerator::copy.
[[nodiscard]] std::unique_ptr<memory::Fence> start_copy(Gpus& gpus, int device, void* to,
                                                        const void* from, std::size_t size);
/// As Accelerator::after.
[[nodiscard]] std::unique_ptr<memory::Fence> fence_after(Gpus& gpus, CUstream stream);

}  // namespace adverb::gpudirect
