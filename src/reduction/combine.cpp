#include "reduction/combine.hpp"

#include <atomic>
#include <cfenv>

#include "reduction/variants.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#include <xmmintrin.h>
#endif

namespace adverb::reduction {
namespace {

using Function = void (*)(const memory::Combination&) noexcept;

// Programs flush subnormals for speed, often unawares. Writing the modes costs more than a short
// reduction, so it happens only then.
#if defined(__x86_64__)
void run_in_default_modes(Function function, const memory::Combination& work) noexcept {
  const unsigned modes = _mm_getcsr();
  if ((modes & ~_MM_EXCEPT_MASK) == _MM_MASK_MASK) {
    function(work);
    return;
  }
  _mm_setcsr(_MM_MASK_MASK);
  function(work);
  _mm_setcsr(modes);
}
#elif defined(__aarch64__)
void run_in_default_modes(Function function, const memory::Combination& work) noexcept {
  std::uint64_t modes = 0;
  asm volatile("mrs %0, fpcr" : "=r"(modes));
  if (modes == 0) {
    function(work);
    return;
  }
  asm volatile("msr fpcr, xzr" : : : "memory");
  function(work);
  asm volatile("msr fpcr, %0" : : "r"(modes) : "memory");
}
#else
void run_in_default_modes(Function function, const memory::Combination& work) noexcept {
  std::fenv_t modes;
  std::fegetenv(&modes);
  std::fesetenv(FE_DFL_ENV);
  function(work);
  std::fesetenv(&modes);
}
#endif

Function function_of([[maybe_unused]] Variant variant) noexcept {
#if defined(__x86_64__)
  if (variant == Variant::kAvx2) {
    return combine_avx2;
  }
#endif
  return combine_baseline;
}

void run(Function function, const memory::Combination& work) noexcept {
  if (work.type < ADV_FLOAT16) {
    function(work);
  } else {
    run_in_default_modes(function, work);
  }
}

void choose(const memory::Combination& work) noexcept;

// The guard of a static would stay locked in a child forked during the first call.
constinit std::atomic<Function> best = choose;

void choose(const memory::Combination& work) noexcept {
  const Function chosen =
      function_of(available(Variant::kAvx2) ? Variant::kAvx2 : Variant::kBaseline);
  best.store(chosen, std::memory_order_relaxed);
  chosen(work);
}

}  // namespace

bool available(Variant variant) noexcept {
#if defined(__x86_64__)
  if (variant == Variant::kAvx2) {
    __builtin_cpu_init();
    unsigned features = 0;
    unsigned unused = 0;
    // The builtin also asks whether the system saves the registers.
    return __builtin_cpu_supports("avx2") &&
           __get_cpuid(1, &unused, &unused, &features, &unused) != 0 && (features & bit_F16C) != 0;
  }
#endif
  return variant == Variant::kBaseline;
}

void combine(const memory::Combination& work) noexcept {
  run(best.load(std::memory_order_relaxed), work);
}

void combine(const memory::Combination& work, Variant variant) noexcept {
  run(function_of(variant), work);
}

}  // namespace adverb::reduction
