#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace adverb::perf {

struct Curve {
  std::string name;
  std::vector<double> values;  ///< One for each size.
};

/// Figures against the size of a message. Its text may be any bytes.
struct Plot {
  std::string title;
  std::vector<std::string> captions;  ///< Lines under the title.
  std::string quantity;               ///< With its unit.
  std::vector<std::uint64_t> sizes;   ///< At least one, rising, and above zero.
  std::vector<Curve> curves;          ///< At most three, the most important first.
};

/// An SVG document with logarithmic axes. Values that have no logarithm are left out.
[[nodiscard]] std::string draw(const Plot& plot);

}  // namespace adverb::perf
