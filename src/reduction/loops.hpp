// Every reduction of every type, for vectors of any width.
#pragma once

#include <type_traits>

#include "memory/combination.hpp"
#include "reduction/lanes.hpp"

namespace adverb::reduction {

/// `Unit` has the `kBytes` of a vector, and the format `Halves` for many of float16.
template <typename Unit>
class Loops {
 public:
  static void combine(const memory::Combination& work) noexcept {
    switch (work.type) {
      case ADV_UINT8:
        return integers<std::uint8_t>(work);
      case ADV_INT8:
        return integers<std::int8_t>(work);
      case ADV_UINT16:
        return integers<std::uint16_t>(work);
      case ADV_INT16:
        return integers<std::int16_t>(work);
      case ADV_UINT32:
        return integers<std::uint32_t>(work);
      case ADV_INT32:
        return integers<std::int32_t>(work);
      case ADV_UINT64:
        return integers<std::uint64_t>(work);
      case ADV_INT64:
        return integers<std::int64_t>(work);
      case ADV_FLOAT16:
        return floats<typename Unit::Halves, Lone<Unit, Float16>>(work);
      case ADV_BFLOAT16:
        return floats<Pairs<Unit, Bfloat16>, Lone<Unit, Bfloat16>>(work);
      case ADV_FLOAT32:
        return floats<Full<float>, Single<float>>(work);
      default:
        return floats<Full<double>, Single<double>>(work);
    }
  }

 private:
  template <typename T>
  using Full = Plain<Unit, T, Unit::kBytes / sizeof(T)>;
  template <typename T>
  using Single = Plain<Unit, T, 1>;

  template <typename T>
  static void integers(const memory::Combination& work) {
    using Wrapping = std::make_unsigned_t<T>;
    switch (work.reduction) {
      case ADV_SUM:
        return loop<Full<Wrapping>, Single<Wrapping>, ADV_SUM>(work);
      case ADV_PRODUCT:
        return loop<Full<Wrapping>, Single<Wrapping>, ADV_PRODUCT>(work);
      case ADV_MIN:
        return loop<Full<T>, Single<T>, ADV_MIN>(work);
      case ADV_MAX:
        return loop<Full<T>, Single<T>, ADV_MAX>(work);
      case ADV_AVERAGE:
        return average<T>(work);
      case ADV_BIT_AND:
        return loop<Full<Wrapping>, Single<Wrapping>, ADV_BIT_AND>(work);
      case ADV_BIT_OR:
        return loop<Full<Wrapping>, Single<Wrapping>, ADV_BIT_OR>(work);
      default:
        return loop<Full<Wrapping>, Single<Wrapping>, ADV_BIT_XOR>(work);
    }
  }

  template <typename Many, typename One>
  static void floats(const memory::Combination& work) {
    switch (work.reduction) {
      case ADV_SUM:
        return loop<Many, One, ADV_SUM>(work);
      case ADV_PRODUCT:
        return loop<Many, One, ADV_PRODUCT>(work);
      case ADV_MIN:
        return loop<Many, One, ADV_MIN>(work);
      case ADV_MAX:
        return loop<Many, One, ADV_MAX>(work);
      default:
        return loop<Many, One, ADV_AVERAGE>(work);
    }
  }

  // No vector unit divides integers.
  template <typename T>
  static void average(const memory::Combination& work) {
    using Wrapping = Lanes<Unit, std::make_unsigned_t<T>, 1>;
    using Wide = std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t>;
    for (std::size_t at = 0; at < work.count * sizeof(T); at += sizeof(T)) {
      const auto sum = Wrapping::load(work.left + at) + Wrapping::load(work.right + at);
      const auto mean = static_cast<T>(Wide{static_cast<T>(sum[0])} / Wide{work.divisor});
      __builtin_memcpy(work.to + at, &mean, sizeof mean);
    }
  }

  template <typename Many, typename One, unsigned kReduction>
  [[gnu::noinline, gnu::flatten]] static void loop(const memory::Combination& given) {
    const memory::Combination work = given;  // No store can change a copy.
    const auto both = [&work](auto left, auto right) {
      return result_of<typename One::Number, kReduction>(work, left, right);
    };
    const std::size_t size = work.count * One::kBytes;
    const std::size_t in_vectors = size - size % Many::kBytes;
    for (std::size_t at = 0; at < in_vectors; at += Many::kBytes) {
      Many::step(work.to + at, work.left + at, work.right + at, both);
    }
    for (std::size_t at = in_vectors; at < size; at += One::kBytes) {
      One::step(work.to + at, work.left + at, work.right + at, both);
    }
  }

  template <typename Number, unsigned kReduction, typename Vector>
  static Vector result_of(const memory::Combination& work, Vector left, Vector right) {
    auto result = apply<Number, kReduction>(work, left, right);
    if constexpr (std::is_floating_point_v<Number>) {
      auto nan = result != result;  // NOLINT(misc-redundant-expression)
      if constexpr (kReduction == ADV_MIN || kReduction == ADV_MAX) {
        // They have kept a NaN on the left, and dropped one on the right.
        nan |= right != right;  // NOLINT(misc-redundant-expression)
      }
      using Bits = decltype(nan);
      constexpr auto kNan = static_cast<std::remove_cvref_t<decltype(nan[0])>>(
          ~std::uint64_t{0} >> (65 - 8 * sizeof(Number)));
      result = __builtin_bit_cast(Vector, nan ? kNan : __builtin_bit_cast(Bits, result));
    }
    return result;
  }

  template <typename Number, unsigned kReduction, typename Vector>
  static Vector apply(const memory::Combination& work, Vector left, Vector right) {
    if constexpr (kReduction == ADV_SUM) {
      return left + right;
    } else if constexpr (kReduction == ADV_PRODUCT) {
      return left * right;
    } else if constexpr (kReduction == ADV_MIN) {
      return right < left ? right : left;
    } else if constexpr (kReduction == ADV_MAX) {
      return right > left ? right : left;
    } else if constexpr (kReduction == ADV_AVERAGE) {
      return (left * static_cast<Number>(work.left_weight) +
              right * static_cast<Number>(work.right_weight)) /
             static_cast<Number>(work.divisor);
    } else if constexpr (kReduction == ADV_BIT_AND) {
      return left & right;
    } else if constexpr (kReduction == ADV_BIT_OR) {
      return left | right;
    } else {
      return left ^ right;
    }
  }
};

}  // namespace adverb::reduction
