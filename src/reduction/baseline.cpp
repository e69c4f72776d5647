#include "reduction/loops.hpp"
#include "reduction/variants.hpp"

#if defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace adverb::reduction {
namespace {

struct Baseline {
  static constexpr std::size_t kBytes = 16;

#if defined(__aarch64__)
  struct Halves {
    static constexpr std::size_t kBytes = 8;

    static void step(std::byte* to, const std::byte* left, const std::byte* right, auto combine) {
      using Stored = Lanes<Baseline, std::uint16_t, 4>;
      using Floats = Lanes<Baseline, float, 4>::Vector;
      const auto load = [](const std::byte* from) {
        const auto halves = __builtin_bit_cast(float16x4_t, Stored::load(from));
        return __builtin_bit_cast(Floats, vcvt_f32_f16(halves));
      };
      const auto result = __builtin_bit_cast(float32x4_t, combine(load(left), load(right)));
      Stored::store(to, __builtin_bit_cast(Stored::Vector, vcvt_f16_f32(result)));
    }
  };
#else
  using Halves = Pairs<Baseline, Float16>;
#endif
};

}  // namespace

void combine_baseline(const memory::Combination& work) noexcept { Loops<Baseline>::combine(work); }

}  // namespace adverb::reduction
