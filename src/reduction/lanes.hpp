// Vectors, and the conversions of the 16-bit floats.
#pragma once

#include <cstddef>
#include <cstdint>

namespace adverb::reduction {

/// `Unit` is private to the source that includes this, and so is everything made from it: the
/// linker cannot give the baseline a function that was compiled for AVX2. For the same reason
/// nothing here or in loops.hpp calls the standard library.
template <typename Unit, typename T, std::size_t kCount>
struct Lanes {
  using Vector [[gnu::vector_size(kCount * sizeof(T))]] = T;

  static Vector load(const std::byte* from) {
    Vector value;
    __builtin_memcpy(&value, from, sizeof value);
    return value;
  }
  static void store(std::byte* to, Vector value) { __builtin_memcpy(to, &value, sizeof value); }
};

/// A format takes `kBytes` of elements in one `step`, and has them combined as `Number`s.
template <typename Unit, typename T, std::size_t kCount>
struct Plain {
  using Number = T;
  static constexpr std::size_t kBytes = kCount * sizeof(T);

  static void step(std::byte* to, const std::byte* left, const std::byte* right, auto combine) {
    using Stored = Lanes<Unit, T, kCount>;
    Stored::store(to, combine(Stored::load(left), Stored::load(right)));
  }
};

/// 16-bit floats, in the lower halves of lanes. Both kinds narrow only the NaN that has every bit
/// set but the sign.
template <typename Unit, std::size_t kCount>
struct Narrow {
  using Floats = typename Lanes<Unit, float, kCount>::Vector;
  using Bits = typename Lanes<Unit, std::uint32_t, kCount>::Vector;
  using Signed = typename Lanes<Unit, std::int32_t, kCount>::Vector;

  static Bits bits_of(Floats value) { return __builtin_bit_cast(Bits, value); }
  static Floats value_of(Bits bits) { return __builtin_bit_cast(Floats, bits); }
  /// Drops the lowest bits, to the nearest even.
  static Bits round_off(Bits bits, unsigned dropped) {
    return (bits + ((1U << (dropped - 1)) - 1) + ((bits >> dropped) & 1)) >> dropped;
  }
  /// For magnitudes. Before AVX-512 only signed lanes can be compared.
  static Signed below(Bits bits, std::int32_t limit) {
    return __builtin_bit_cast(Signed, bits) < limit;
  }
};

template <typename Unit, std::size_t kCount>
struct Bfloat16 : Narrow<Unit, kCount> {
  using Base = Narrow<Unit, kCount>;

  static auto widen(typename Base::Bits half) { return Base::value_of(half << 16); }
  static auto narrow(typename Base::Floats value) {
    const auto bits = Base::bits_of(value);
    // The NaN is rounded up to 0x8000, and a true comparison is -1.
    return Base::round_off(bits, 16) + __builtin_bit_cast(typename Base::Bits, bits == 0x7fff'ffff);
  }
};

/// For processors that cannot convert it.
template <typename Unit, std::size_t kCount>
struct Float16 : Narrow<Unit, kCount> {
  using Base = Narrow<Unit, kCount>;
  // As bits of a float32.
  static constexpr std::int32_t kOctave = 1 << 23;
  static constexpr std::int32_t kRebias = (127 - 15) * kOctave;

  static auto widen(typename Base::Bits half) {
    const auto magnitude = (half & 0x7fff) << 13;
    const auto normal = magnitude + kRebias;
    // A subnormal gets the leading one of the least normal number, which is then subtracted.
    const auto tiny = Base::bits_of(Base::value_of(normal + kOctave) - 0x1p-14F);
    const auto finite = Base::below(magnitude, kOctave) ? tiny : normal;
    const auto bits = Base::below(magnitude, 31 * kOctave) ? finite : normal + kRebias;
    return Base::value_of(bits | ((half & 0x8000) << 16));
  }

  static auto narrow(typename Base::Floats value) {
    const auto bits = Base::bits_of(value);
    const auto magnitude = bits & 0x7fff'ffff;
    // The last place of 0.5 is that of a subnormal, so the sum does the rounding.
    const auto tiny = Base::bits_of(Base::value_of(magnitude) + 0.5F) & 0x7ff;
    const auto normal = Base::round_off(magnitude - kRebias, 13);
    const auto finite = Base::below(magnitude, kRebias + kOctave) ? tiny : normal;
    const auto number = Base::below(magnitude, kRebias + 31 * kOctave) ? finite : 0x7c00;
    return bits == 0x7fff'ffff ? bits >> 16 : number | ((bits >> 16) & 0x8000);
  }
};

/// The format of a vector of 16-bit floats. Taking the even and the odd ones needs no shuffle.
template <typename Unit, template <typename, std::size_t> class Kind>
struct Pairs {
  using Number = float;
  static constexpr std::size_t kBytes = Unit::kBytes;

  static void step(std::byte* to, const std::byte* left, const std::byte* right, auto combine) {
    using Stored = Lanes<Unit, std::uint32_t, kBytes / 4>;
    using Half = Kind<Unit, kBytes / 4>;
    const auto lefts = Stored::load(left);
    const auto rights = Stored::load(right);
    const auto even = combine(Half::widen(lefts), Half::widen(rights));
    const auto odd = combine(Half::widen(lefts >> 16), Half::widen(rights >> 16));
    Stored::store(to, Half::narrow(even) | (Half::narrow(odd) << 16));
  }
};

/// That of one.
template <typename Unit, template <typename, std::size_t> class Kind>
struct Lone {
  using Number = float;
  static constexpr std::size_t kBytes = 2;

  static void step(std::byte* to, const std::byte* left, const std::byte* right, auto combine) {
    using Stored = Lanes<Unit, std::uint16_t, 1>;
    using Half = Kind<Unit, 1>;
    const auto result = combine(Half::widen(typename Half::Bits{Stored::load(left)[0]}),
                                Half::widen(typename Half::Bits{Stored::load(right)[0]}));
    Stored::store(to, typename Stored::Vector{static_cast<std::uint16_t>(Half::narrow(result)[0])});
  }
};

}  // namespace adverb::reduction
