#include "reduction/combine.hpp"

#include <algorithm>
#include <cfenv>
#include <numeric>

#include "tests/reduction/reference.hpp"

#if defined(__x86_64__)
#include <pmmintrin.h>
#endif

namespace adverb::reduction {
namespace {

using reference::Bytes;
using reference::ConstBytes;
using reference::Recipe;
using reference::same;

std::vector<Variant> variants() {
  std::vector all{Variant::kBaseline, Variant::kAvx2};
  std::erase_if(all, [](Variant variant) { return !available(variant); });
  return all;
}

memory::Combination on(Recipe work, std::uint8_t* to, ConstBytes left, ConstBytes right) {
  work.to = reinterpret_cast<std::byte*>(to);
  work.left = std::as_bytes(left).data();
  work.right = std::as_bytes(right).data();
  work.count = left.size() / memory::size_of_type(work.type);
  return work;
}

class Combine : public testing::TestWithParam<Variant> {
 protected:
  static Bytes result_of(const Recipe& recipe, ConstBytes left, ConstBytes right) {
    Bytes to(left.size());
    combine(on(recipe, to.data(), left, right), GetParam());
    return to;
  }
};

TEST_P(Combine, GivesTheReferenceInVectorsAndOneByOne) {
  for (const Recipe& recipe : reference::recipes()) {
    SCOPED_TRACE(reference::name_of(recipe));
    const auto [left, right] = reference::operands(recipe.type, true);
    const Bytes wanted = reference::combine(recipe, left, right);
    EXPECT_TRUE(same(recipe.type, result_of(recipe, left, right), wanted));
    Bytes to(left.size());
    const std::size_t size = memory::size_of_type(recipe.type);
    for (std::size_t at = 0; at < to.size(); at += size) {
      combine(on(recipe, &to[at], {&left[at], size}, {&right[at], size}), GetParam());
    }
    EXPECT_TRUE(same(recipe.type, to, wanted));
  }
}

TEST_P(Combine, TakesAnyLengthAndOffsetAndTouchesNothingElse) {
  for (const Recipe& recipe : reference::recipes()) {
    const auto all = reference::operands(recipe.type, false);
    for (std::size_t count = 0; count <= 67; ++count) {
      const std::size_t size = count * memory::size_of_type(recipe.type);
      const ConstBytes left = ConstBytes(all.left).last(size + count % 5).first(size);
      const ConstBytes right = ConstBytes(all.right).last(size + count % 3).first(size);
      Bytes to(size + 64, 0xee);
      Bytes wanted = to;
      std::ranges::copy(reference::combine(recipe, left, right), &wanted[1 + count % 7]);
      combine(on(recipe, &to[1 + count % 7], left, right), GetParam());
      ASSERT_EQ(to, wanted) << reference::name_of(recipe) << ", count " << count;
    }
  }
}

TEST_P(Combine, WorksInPlace) {
  for (const Recipe& recipe : reference::recipes()) {
    SCOPED_TRACE(reference::name_of(recipe));
    const auto [left, right] = reference::operands(recipe.type, false);
    Bytes first = left;
    Bytes second = right;
    Bytes both = left;
    combine(on(recipe, first.data(), first, right), GetParam());
    combine(on(recipe, second.data(), left, second), GetParam());
    combine(on(recipe, both.data(), both, both), GetParam());
    EXPECT_TRUE(same(recipe.type, first, reference::combine(recipe, left, right)));
    EXPECT_TRUE(same(recipe.type, second, first));
    EXPECT_TRUE(same(recipe.type, both, reference::combine(recipe, left, left)));
  }
}

TEST_P(Combine, KeepsEveryNarrowFloatThatIsANumber) {
  std::vector<std::uint16_t> all(1 << 16);
  std::iota(all.begin(), all.end(), 0);
  const ConstBytes given(reinterpret_cast<const std::uint8_t*>(all.data()), 2 * all.size());
  for (const auto& [type, infinity] : {std::pair{ADV_FLOAT16, 0x7c00}, {ADV_BFLOAT16, 0x7f80}}) {
    const Bytes found = result_of({.type = type, .reduction = ADV_MIN}, given, given);
    for (const std::size_t bits : all) {
      const int wanted = static_cast<int>(bits & 0x7fff) > infinity ? 0x7fff : all[bits];
      ASSERT_EQ(found[2 * bits] + 256 * found[2 * bits + 1], wanted) << type;
    }
  }
}

// These are worked by hand, so they check the reference too.
TEST_P(Combine, GivesKnownAnswers) {
  struct Known {
    Recipe recipe;
    std::uint64_t left, right, wanted;
  };
  for (const Known& known : std::to_array<Known>({
           {{.type = ADV_INT8, .reduction = ADV_AVERAGE, .divisor = 3}, 100, 100, 0xee},
           {{.type = ADV_UINT8, .reduction = ADV_AVERAGE, .divisor = 257}, 200, 55, 0},
           {{.type = ADV_INT16, .reduction = ADV_MIN}, 1, 0xffff, 0xffff},
           {{.type = ADV_FLOAT16}, 0x3c00, 0x1000, 0x3c00},
           {{.type = ADV_FLOAT16}, 0x3c01, 0x1000, 0x3c02},
           {{.type = ADV_FLOAT16}, 0x7bff, 0x4c00, 0x7c00},
           {{.type = ADV_FLOAT16, .reduction = ADV_PRODUCT}, 3, 0x3800, 2},
           {{.type = ADV_FLOAT16, .reduction = ADV_AVERAGE, .left_weight = 3, .divisor = 4},
            0x7bff,
            0x7bff,
            0x7bff},
           {{.type = ADV_BFLOAT16}, 0x3f81, 0x3b80, 0x3f82},
           {{.type = ADV_FLOAT32}, 0x7f80'0000, 0xff80'0000, 0x7fff'ffff},
           {{.type = ADV_FLOAT32, .reduction = ADV_MAX}, 0x8000'0000, 0, 0x8000'0000},
           {{.type = ADV_FLOAT64, .reduction = ADV_MIN}, 0, UINT64_MAX, INT64_MAX},
       })) {
    SCOPED_TRACE(reference::name_of(known.recipe));
    const auto bytes = [&](const std::uint64_t& bits) {
      return ConstBytes(reinterpret_cast<const std::uint8_t*>(&bits),
                        memory::size_of_type(known.recipe.type));
    };
    for (const auto compute : {result_of, reference::combine}) {
      EXPECT_TRUE(same(known.recipe.type,
                       compute(known.recipe, bytes(known.left), bytes(known.right)),
                       bytes(known.wanted)));
    }
  }
}

// Returns the modes, after it has added flushing to zero if asked to.
std::uint64_t thread_modes([[maybe_unused]] bool flush) {
  std::uint64_t modes = 0;
#if defined(__x86_64__)
  _mm_setcsr(_mm_getcsr() | (flush ? _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON : 0));
  modes = _mm_getcsr() & ~_MM_EXCEPT_MASK;
#elif defined(__aarch64__)
  asm volatile("mrs %0, fpcr" : "=r"(modes));
  modes |= flush ? 1U << 24 : 0;
  asm volatile("msr fpcr, %0" : : "r"(modes));
#endif
  return modes;
}

TEST_P(Combine, IgnoresAndKeepsTheThreadsModes) {
  for (const Recipe& recipe : reference::recipes()) {
    const auto [left, right] = reference::operands(recipe.type, false);
    const Bytes wanted = reference::combine(recipe, left, right);
    for (const int rounding : {FE_TONEAREST, FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO}) {
      std::fesetround(rounding);
      feenableexcept(rounding == FE_UPWARD ? FE_INVALID | FE_OVERFLOW : 0);
      const std::uint64_t before = thread_modes(rounding == FE_TONEAREST);
      const Bytes found = result_of(recipe, left, right);
      const std::uint64_t after = thread_modes(false);
      std::fesetenv(FE_DFL_ENV);
      EXPECT_EQ(after, before);
      EXPECT_TRUE(same(recipe.type, found, wanted)) << reference::name_of(recipe);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Combine, testing::ValuesIn(variants()), [](const auto& named) {
  return named.param == Variant::kAvx2 ? "Avx2" : "Baseline";
});

TEST(BestVariant, ServesTheFirstCallAndLaterOnes) {
  const Recipe recipe{.type = ADV_FLOAT16};
  const auto [left, right] = reference::operands(recipe.type, false);
  for (int call = 0; call < 2; ++call) {
    Bytes to(left.size());
    combine(on(recipe, to.data(), left, right));
    EXPECT_TRUE(same(recipe.type, to, reference::combine(recipe, left, right)));
  }
}

}  // namespace
}  // namespace adverb::reduction
