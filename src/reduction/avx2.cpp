#include <immintrin.h>

#include "reduction/loops.hpp"
#include "reduction/variants.hpp"

namespace adverb::reduction {
namespace {

struct Avx2 {
  static constexpr std::size_t kBytes = 32;

  struct Halves {
    static constexpr std::size_t kBytes = 16;

    static void step(std::byte* to, const std::byte* left, const std::byte* right, auto combine) {
      const auto load = [](const std::byte* from) {
        return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i_u*>(from)));
      };
      const __m256 result = combine(load(left), load(right));
      _mm_storeu_si128(reinterpret_cast<__m128i_u*>(to),
                       _mm256_cvtps_ph(result, _MM_FROUND_TO_NEAREST_INT));
    }
  };
};

}  // namespace

void combine_avx2(const memory::Combination& work) noexcept { Loops<Avx2>::combine(work); }

}  // namespace adverb::reduction
