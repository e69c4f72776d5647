#pragma once

#include "memory/combination.hpp"

namespace adverb::reduction {

/// Works on host memory of any alignment, with the best vectors that the processor has. A bitwise
/// reduction needs an integer type. The thread's floating-point modes have no effect, and stay.
void combine(const memory::Combination& work) noexcept;

/// The baseline is SSE2 or NEON.
enum class Variant { kBaseline, kAvx2 };

/// Whether both the processor and the system support it.
[[nodiscard]] bool available(Variant variant) noexcept;
/// The same with one variant, which must be available.
void combine(const memory::Combination& work, Variant variant) noexcept;

}  // namespace adverb::reduction
