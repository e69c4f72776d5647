// What each instruction does, from the PTX ISA.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <functional>
#include <stdexcept>

#include "tests/model/cuda/ptx.hpp"

namespace adverb::model::cuda::ptx {
namespace {

template <typename T>
T from_slot(uint64_t bits) {
  if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<float>(static_cast<uint32_t>(bits));
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<double>(bits);
  } else {
    return static_cast<T>(bits);
  }
}

uint64_t to_slot(std::integral auto value) { return static_cast<uint64_t>(value); }
uint64_t to_slot(float value) { return std::bit_cast<uint32_t>(value); }
uint64_t to_slot(double value) { return std::bit_cast<uint64_t>(value); }

constexpr Operation computing(size_t operands, uint64_t (*compute)(uint64_t, uint64_t, uint64_t)) {
  return {Operation::Kind::compute, operands, 0, compute};
}

template <typename To, typename From = To>
constexpr Operation kConvert = computing(
    2, [](uint64_t a, uint64_t, uint64_t) { return to_slot(static_cast<To>(from_slot<From>(a))); });

template <typename T, typename Function>
constexpr Operation kBinary = computing(3, [](uint64_t a, uint64_t b, uint64_t) {
  return to_slot(Function()(from_slot<T>(a), from_slot<T>(b)));
});

template <typename T>
constexpr Operation kSelect = computing(4, [](uint64_t a, uint64_t b, uint64_t first) {
  return to_slot(from_slot<T>(first != 0 ? a : b));
});

// A GPU does not stop for these two, but no kernel of ours means them.
template <typename T, bool kLeft>
constexpr Operation kShift = computing(3, [](uint64_t a, uint64_t by, uint64_t) {
  if (by >= 8 * sizeof(T)) {
    throw std::invalid_argument("a shift by a whole register");
  }
  return to_slot(kLeft ? from_slot<T>(a) << by : from_slot<T>(a) >> by);
});

struct Quotient {
  template <typename T>
  T operator()(T a, T b) const {
    if (b <= 0) {
      throw std::invalid_argument("a divisor that is not positive");
    }
    return a / b;
  }
};

struct Unordered {
  bool operator()(auto a, auto b) const { return std::isunordered(a, b); }
};

uint64_t multiply_wide(uint64_t a, uint64_t b, uint64_t /*unused*/) {
  return uint64_t{from_slot<uint32_t>(a)} * from_slot<uint32_t>(b);
}

uint64_t multiply_add(uint64_t a, uint64_t b, uint64_t c) { return from_slot<uint32_t>(a * b + c); }

uint64_t widen_half(uint64_t half, uint64_t /*unused*/, uint64_t /*unused*/) {
  const auto exponent = static_cast<int>(half >> 10 & 31);
  const auto fraction = static_cast<float>(half & 1023);
  float size = std::ldexp(exponent == 0 ? 2 * fraction : 1024 + fraction, exponent - 25);
  if (exponent == 31) {
    size = fraction == 0 ? INFINITY : NAN;
  }
  return to_slot((half & 0x8000) != 0 ? -size : size);
}

uint64_t narrow_to_half(uint64_t bits, uint64_t /*unused*/, uint64_t /*unused*/) {
  const float size = std::fabs(from_slot<float>(bits));
  const uint64_t sign = bits >> 16 & 0x8000;
  if (!std::isfinite(size)) {
    return std::isnan(size) ? 0x7fff : sign | 0x7c00;
  }
  const int exponent = std::ilogb(std::max(size, 0x1p-14F));
  const auto units = static_cast<int>(std::nearbyint(std::ldexp(size, 10 - exponent)));
  return sign | std::min((exponent + 14) * 1024 + units, 0x7c00);
}

constexpr Operation loading(size_t bytes) { return {Operation::Kind::load, 2, bytes}; }
constexpr Operation storing(size_t bytes) { return {Operation::Kind::store, 2, bytes}; }

constexpr auto kOperations = std::to_array<std::pair<std::string_view, Operation>>({
    {"bra", {Operation::Kind::branch, 1}},
    {"ret", {Operation::Kind::stop, 0}},
    {"ld.param.u32", kConvert<uint32_t>},
    {"ld.param.u64", kConvert<uint64_t>},
    {"ld.global.u8", loading(1)},
    {"ld.global.u16", loading(2)},
    {"ld.global.b16", loading(2)},
    {"ld.global.u32", loading(4)},
    {"ld.global.f32", loading(4)},
    {"ld.global.u64", loading(8)},
    {"ld.global.f64", loading(8)},
    {"st.global.u8", storing(1)},
    {"st.global.u16", storing(2)},
    {"st.global.b16", storing(2)},
    {"st.global.u32", storing(4)},
    {"st.global.u64", storing(8)},
    {"cvta.to.global.u64", kConvert<uint64_t>},
    {"mov.u32", kConvert<uint32_t>},
    {"mov.b32", kConvert<uint32_t>},
    {"mov.b64", kConvert<uint64_t>},
    {"cvt.u16.u32", kConvert<uint16_t, uint32_t>},
    {"cvt.u32.u16", kConvert<uint32_t, uint16_t>},
    {"cvt.u64.u32", kConvert<uint64_t, uint32_t>},
    {"cvt.rn.f32.u32", kConvert<float, uint32_t>},
    {"cvt.rn.f64.u32", kConvert<double, uint32_t>},
    {"cvt.f32.f16", computing(2, widen_half)},
    {"cvt.rn.f16.f32", computing(2, narrow_to_half)},
    {"add.u32", kBinary<uint32_t, std::plus<>>},
    {"add.u64", kBinary<uint64_t, std::plus<>>},
    {"add.rn.f32", kBinary<float, std::plus<>>},
    {"add.rn.f64", kBinary<double, std::plus<>>},
    {"sub.u32", kBinary<uint32_t, std::minus<>>},
    {"mul.lo.u32", kBinary<uint32_t, std::multiplies<>>},
    {"mul.lo.u64", kBinary<uint64_t, std::multiplies<>>},
    {"mul.rn.f32", kBinary<float, std::multiplies<>>},
    {"mul.rn.f64", kBinary<double, std::multiplies<>>},
    {"mul.wide.u32", computing(3, multiply_wide)},
    {"mad.lo.u32", computing(4, multiply_add)},
    {"div.s64", kBinary<int64_t, Quotient>},
    {"div.u64", kBinary<uint64_t, Quotient>},
    {"div.rn.f32", kBinary<float, std::divides<>>},
    {"div.rn.f64", kBinary<double, std::divides<>>},
    {"and.b32", kBinary<uint32_t, std::bit_and<>>},
    {"and.b64", kBinary<uint64_t, std::bit_and<>>},
    {"or.b64", kBinary<uint64_t, std::bit_or<>>},
    {"xor.b64", kBinary<uint64_t, std::bit_xor<>>},
    {"shl.b32", kShift<uint32_t, true>},
    {"shl.b64", kShift<uint64_t, true>},
    {"shr.u32", kShift<uint32_t, false>},
    {"shr.u64", kShift<uint64_t, false>},
    {"shr.s64", kShift<int64_t, false>},
    {"setp.eq.u32", kBinary<uint32_t, std::equal_to<>>},
    {"setp.ge.u32", kBinary<uint32_t, std::greater_equal<>>},
    {"setp.ge.u64", kBinary<uint64_t, std::greater_equal<>>},
    {"setp.lt.u64", kBinary<uint64_t, std::less<>>},
    {"setp.lt.s64", kBinary<int64_t, std::less<>>},
    {"setp.lt.f32", kBinary<float, std::less<>>},
    {"setp.lt.f64", kBinary<double, std::less<>>},
    {"setp.gt.f32", kBinary<float, std::greater<>>},
    {"setp.gt.f64", kBinary<double, std::greater<>>},
    {"setp.nan.f32", kBinary<float, Unordered>},
    {"setp.nan.f64", kBinary<double, Unordered>},
    {"selp.b16", kSelect<uint16_t>},
    {"selp.b32", kSelect<uint32_t>},
    {"selp.f32", kSelect<uint32_t>},
    {"selp.b64", kSelect<uint64_t>},
    {"selp.f64", kSelect<uint64_t>},
});

}  // namespace

const Operation* find_operation(std::string_view name) {
  for (const auto& [known, operation] : kOperations) {
    if (known == name) {
      return &operation;
    }
  }
  return nullptr;
}

}  // namespace adverb::model::cuda::ptx
