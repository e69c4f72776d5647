#pragma once

#include "memory/combination.hpp"

namespace adverb::reduction {

// These need the default floating-point modes.
void combine_baseline(const memory::Combination& work) noexcept;
void combine_avx2(const memory::Combination& work) noexcept;

}  // namespace adverb::reduction
