#include "tests/reduction/reference.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <random>

namespace adverb::reference {
namespace {

using memory::size_of_type;
using std::uint32_t;
using std::uint64_t;

uint64_t sign_bit(uint32_t type) { return uint64_t{1} << (8 * size_of_type(type) - 1); }
int fraction_bits(uint32_t type) { return std::array{10, 7, 23, 52}.at(type - ADV_FLOAT16); }
uint64_t infinity(uint32_t type) { return sign_bit(type) - (uint64_t{1} << fraction_bits(type)); }

uint64_t element(ConstBytes bytes, std::size_t at, std::size_t size) {
  uint64_t bits = 0;
  std::memcpy(&bits, bytes.data() + at, size);
  return bits;
}

void append(Bytes& bytes, uint32_t type, uint64_t bits) {
  const std::size_t size = size_of_type(type);
  bytes.resize(bytes.size() + size);
  std::memcpy(bytes.data() + bytes.size() - size, &bits, size);
}

// Each magnitude of a 16-bit float, by its bits. The power of two that overflows ends the list.
std::vector<double> list_magnitudes(uint32_t type) {
  const uint64_t octave = uint64_t{1} << fraction_bits(type);
  std::vector<double> all{0};
  for (double step = type == ADV_FLOAT16 ? 0x1p-24 : 0x1p-133; all.size() <= infinity(type);) {
    all.push_back(all.back() + step);
    step *= all.size() > 2 * octave && all.size() % octave == 1 ? 2 : 1;
  }
  return all;
}

const std::vector<double>& magnitudes(uint32_t type) {
  static const std::array kLists{list_magnitudes(ADV_FLOAT16), list_magnitudes(ADV_BFLOAT16)};
  return kLists.at(type - ADV_FLOAT16);
}

float widen(uint32_t type, uint64_t bits) {
  if (type == ADV_FLOAT32) {
    return std::bit_cast<float>(static_cast<uint32_t>(bits));
  }
  const uint64_t index = bits & 0x7fff;
  if (index > infinity(type)) {
    return NAN;
  }
  const float size =
      index == infinity(type) ? INFINITY : static_cast<float>(magnitudes(type)[index]);
  return index == bits ? size : -size;
}

uint64_t float_bits(uint32_t type, double value) {
  if (std::isnan(value)) {
    return sign_bit(type) - 1;
  }
  if (type >= ADV_FLOAT32) {
    return type == ADV_FLOAT32 ? std::bit_cast<uint32_t>(static_cast<float>(value))
                               : std::bit_cast<uint64_t>(value);
  }
  const std::vector<double>& all = magnitudes(type);
  const double size = std::fabs(value);
  uint64_t index = std::upper_bound(all.begin(), all.end(), size) - all.begin() - 1;
  if (index + 1 < all.size()) {
    const double middle = (all[index] + all[index + 1]) / 2;
    index += size > middle || (size == middle && index % 2 == 1) ? 1 : 0;
  }
  return index | (std::signbit(value) ? 0x8000 : 0);
}

template <typename T>
T combine_floats(const Recipe& recipe, T left, T right) {
  if (std::isnan(left) || std::isnan(right)) {
    return NAN;
  }
  // Nothing can be fused through these.
  const volatile T weighted_left = left * static_cast<T>(recipe.left_weight);
  const volatile T weighted_right = right * static_cast<T>(recipe.right_weight);
  switch (recipe.reduction) {
    case ADV_SUM:
      return left + right;
    case ADV_PRODUCT:
      return left * right;
    case ADV_MIN:
      return std::min(left, right);
    case ADV_MAX:
      return std::max(left, right);
    default:
      return (weighted_left + weighted_right) / static_cast<T>(recipe.divisor);
  }
}

uint64_t combine_integers(const Recipe& recipe, uint64_t left, uint64_t right) {
  const uint64_t sign = recipe.type % 2 == 1 ? sign_bit(recipe.type) : 0;
  const uint64_t mask = 2 * sign_bit(recipe.type) - 1;
  const uint64_t sum = (left + right) & mask;
  switch (recipe.reduction) {
    case ADV_SUM:
      return sum;
    case ADV_PRODUCT:
      return left * right;
    case ADV_MIN:
      return std::min(left ^ sign, right ^ sign) ^ sign;
    case ADV_MAX:
      return std::max(left ^ sign, right ^ sign) ^ sign;
    case ADV_AVERAGE:
      return (sum & sign) != 0 ? -((-sum & mask) / recipe.divisor) : sum / recipe.divisor;
    case ADV_BIT_AND:
      return left & right;
    case ADV_BIT_OR:
      return left | right;
    default:
      return left ^ right;
  }
}

uint64_t combine_bits(const Recipe& recipe, uint64_t left, uint64_t right) {
  const uint32_t type = recipe.type;
  if (type < ADV_FLOAT16) {
    return combine_integers(recipe, left, right);
  }
  return float_bits(
      type, type == ADV_FLOAT64
                ? combine_floats(recipe, std::bit_cast<double>(left), std::bit_cast<double>(right))
                : combine_floats(recipe, widen(type, left), widen(type, right)));
}

std::vector<uint64_t> edge_cases(uint32_t type) {
  const uint64_t sign = sign_bit(type);
  std::vector<uint64_t> edges{0, 1, 2, 3, sign / 2, sign - 2, sign - 1};
  if (type >= ADV_FLOAT16) {
    const uint64_t octave = uint64_t{1} << fraction_bits(type);
    const uint64_t one = sign / 2 - octave;
    // The sixth is half of the last place of 1, and the last a signalling NaN.
    edges.insert(edges.end(), {octave - 1, octave, one - octave, one, one + 1,
                               one - (fraction_bits(type) + 1) * octave,
                               infinity(type) - (fraction_bits(type) + 2) * octave,
                               infinity(type) - 1, infinity(type), infinity(type) + 1});
  }
  for (const uint64_t edge : std::vector(edges)) {
    edges.push_back(edge | sign);
  }
  return edges;
}

}  // namespace

std::vector<Recipe> recipes() {
  std::vector<Recipe> all;
  for (uint32_t type = ADV_UINT8; type <= ADV_FLOAT64; ++type) {
    for (uint32_t how = ADV_SUM; how <= (type < ADV_FLOAT16 ? ADV_BIT_XOR : ADV_AVERAGE); ++how) {
      all.push_back({.type = type, .reduction = how});
    }
    for (const uint32_t divisor : {3U, 256U, 70'001U, UINT32_MAX}) {
      all.push_back({.type = type, .reduction = ADV_AVERAGE, .divisor = divisor});
    }
  }
  // The second has products that are not exact, so fusing them would show.
  for (const auto& [left, right] : {std::pair{2U, 1U}, {40'001U, 30'003U}}) {
    all.push_back({.type = ADV_FLOAT16,
                   .reduction = ADV_AVERAGE,
                   .left_weight = left,
                   .right_weight = right,
                   .divisor = left + right});
  }
  return all;
}

std::string name_of(const Recipe& recipe) {
  return "type " + std::to_string(recipe.type) + ", reduction " + std::to_string(recipe.reduction) +
         ", divisor " + std::to_string(recipe.divisor);
}

Bytes combine(const Recipe& recipe, ConstBytes left, ConstBytes right) {
  const std::size_t size = size_of_type(recipe.type);
  Bytes result(left.size());
  for (std::size_t at = 0; at < left.size(); at += size) {
    const uint64_t bits = combine_bits(recipe, element(left, at, size), element(right, at, size));
    std::memcpy(result.data() + at, &bits, size);
  }
  return result;
}

Bytes encode(uint32_t type, std::span<const double> values) {
  Bytes bytes;
  for (const double value : values) {
    append(bytes, type, type < ADV_FLOAT16 ? std::llround(value) : float_bits(type, value));
  }
  return bytes;
}

Operands operands(uint32_t type, bool every_float) {
  Operands made;
  const auto add = [&](uint64_t left, uint64_t right) {
    append(made.left, type, left);
    append(made.right, type, right);
  };
  const std::vector<uint64_t> edges = edge_cases(type);
  for (const uint64_t left : edges) {
    for (const uint64_t right : edges) {
      add(left, right);
    }
  }
  std::mt19937_64 random(type);
  // Floats of a like size round and cancel; those that are far apart only give the larger.
  const uint64_t near = type < ADV_FLOAT16 ? 7 : (uint64_t{8} << fraction_bits(type)) - 1;
  for (int pair = 0; pair < 1001; ++pair) {
    const uint64_t left = random();
    add(left, left ^ (random() & (pair % 2 == 0 ? UINT64_MAX : near | sign_bit(type))));
  }
  if (every_float && (type == ADV_FLOAT16 || type == ADV_BFLOAT16)) {
    for (uint64_t bits = 0; bits <= UINT16_MAX; ++bits) {
      add(bits, (bits & ~near) | (bits * 40'503 & near));
    }
  }
  return made;
}

testing::AssertionResult same(uint32_t type, ConstBytes found, ConstBytes wanted) {
  if (found.size() != wanted.size()) {
    return testing::AssertionFailure() << found.size() << " bytes, not " << wanted.size();
  }
  if (std::equal(found.data(), found.data() + found.size(), wanted.data())) {
    return testing::AssertionSuccess();
  }
  const std::size_t size = size_of_type(type);
  const std::size_t index = (std::ranges::mismatch(found, wanted).in1 - found.begin()) / size;
  return testing::AssertionFailure(testing::Message()
                                   << "element " << index << " has the bits " << std::hex
                                   << element(found, index * size, size) << ", not "
                                   << element(wanted, index * size, size));
}

}  // namespace adverb::reference
