#include "perf/plot.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "perf/sizes.hpp"
#include "perf/text.hpp"

namespace adverb::perf {
namespace {

// In pixels.
constexpr double kWidth = 800;
constexpr double kLeft = 84;
constexpr double kRight = kWidth - 36;
constexpr double kLine = 18;
constexpr double kFrameHeight = 360;
constexpr double kLegendStep = 150;
// Of the captions' font, as many as fit the frame's width.
constexpr std::size_t kLongestCaption = 104;
constexpr int kMostSizeLabels = 12;
// With more decades than this, labels at 2 and 5 would crowd the axis.
constexpr int kMostDetailedDecades = 3;

struct Style {
  const char* colour;
  const char* dashes;
};
// They differ in print and to the colour-blind too.
constexpr std::array<Style, 3> kStyles{
    {{"#0b5cad", "none"}, {"#d45500", "7 4"}, {"#5f6b73", "2 3"}}};

/// Maps exponents from `low` to `high` onto pixels.
struct Axis {
  [[nodiscard]] double at(double exponent) const {
    return from + (to - from) * (exponent - low) / (high - low);
  }

  int low;
  int high;
  double from;
  double to;
};

bool has_logarithm(double value) { return std::isfinite(value) && value > 0; }

std::string escaped(std::string_view text) {
  std::string safe;
  for (const char c : printable(text)) {
    safe += c == '<' ? "&lt;" : c == '>' ? "&gt;" : c == '&' ? "&amp;" : std::string(1, c);
  }
  return safe;
}

std::string label(double x, double y, std::string_view attributes, std::string_view text) {
  return fmt::format("<text x=\"{:.1f}\" y=\"{:.1f}\" {}>{}</text>\n", x, y, attributes,
                     escaped(text));
}

std::string grid_line(double x1, double y1, double x2, double y2, bool major) {
  return fmt::format("<path d=\"M{:.1f} {:.1f}L{:.1f} {:.1f}\" stroke=\"{}\"/>\n", x1, y1, x2, y2,
                     major ? "#cfd4d9" : "#eef0f2");
}

std::string stroke(const Style& style, std::string_view points) {
  return fmt::format(
      "<polyline points=\"{}\" fill=\"none\" stroke=\"{}\" stroke-width=\"2\" "
      "stroke-dasharray=\"{}\"/>\n",
      points, style.colour, style.dashes);
}

Axis size_axis(const Plot& plot) {
  const auto low = static_cast<int>(std::floor(std::log2(static_cast<double>(plot.sizes.front()))));
  const auto high = static_cast<int>(std::ceil(std::log2(static_cast<double>(plot.sizes.back()))));
  return {low == high ? std::max(low - 1, 0) : low, low == high ? high + 1 : high, kLeft, kRight};
}

Axis value_axis(const Plot& plot, double top) {
  double least = std::numeric_limits<double>::infinity();
  double most = 0;
  for (const Curve& curve : plot.curves) {
    for (const double value : curve.values) {
      if (has_logarithm(value)) {
        least = std::min(least, value);
        most = std::max(most, value);
      }
    }
  }
  const int low = most > 0 ? static_cast<int>(std::floor(std::log10(least))) : 0;
  const int high = most > 0 ? static_cast<int>(std::ceil(std::log10(most))) : 1;
  return {low, std::max(high, low + 1), top + kFrameHeight, top};
}

std::string grid(const Axis& x, const Axis& y) {
  std::string lines;
  std::string labels;
  const int step = x.high - x.low < kMostSizeLabels ? 1 : 2;
  for (int power = x.low; power <= x.high; ++power) {
    // Even powers, so that 1 KiB and 1 MiB are among them.
    const bool major = power % step == 0;
    lines += grid_line(x.at(power), y.from, x.at(power), y.to, major);
    if (major) {
      labels += label(x.at(power), y.from + kLine, R"(text-anchor="middle")",
                      size_text(std::uint64_t{1} << power));
    }
  }
  const bool detailed = y.high - y.low <= kMostDetailedDecades;
  for (int power = y.low; power <= y.high; ++power) {
    for (int digit = 1; digit <= (power == y.high ? 1 : 9); ++digit) {
      const double height = y.at(power + std::log10(digit));
      lines += grid_line(x.from, height, x.to, height, digit == 1);
      if (digit == 1 || (detailed && (digit == 2 || digit == 5))) {
        labels += label(x.from - 8, height + 4, R"(text-anchor="end")",
                        fmt::format("{:.{}f}", digit * std::pow(10, power), std::max(0, -power)));
      }
    }
  }
  return lines + labels;
}

std::string trace(const Plot& plot, std::size_t index, const Axis& x, const Axis& y) {
  const Curve& curve = plot.curves[index];
  const Style& style = kStyles.at(index);
  std::string points;
  std::string dots;
  for (std::size_t at = 0; at < plot.sizes.size(); ++at) {
    if (const double value = curve.values.at(at); has_logarithm(value)) {
      const double across = x.at(std::log2(static_cast<double>(plot.sizes[at])));
      const double down = y.at(std::log10(value));
      points += fmt::format("{:.1f},{:.1f} ", across, down);
      dots += fmt::format(
          "<circle cx=\"{:.1f}\" cy=\"{:.1f}\" r=\"{}\" fill=\"{}\"><title>{}, {}: {:g}</title>"
          "</circle>\n",
          across, down, index == 0 ? 3 : 2, style.colour, escaped(curve.name),
          size_text(plot.sizes[at]), value);
    }
  }
  const double left = kLeft + kLegendStep * static_cast<double>(index);
  const double height = y.to - kLine;
  return stroke(style, points) + dots +
         stroke(style, fmt::format("{0},{2} {1},{2}", left, left + 28, height)) +
         label(left + 36, height + 4, "", curve.name);
}

}  // namespace

std::string draw(const Plot& plot) {
  double top = 2 * kLine;
  std::string body = label(kLeft, top - 4, R"(font-size="18" font-weight="bold")", plot.title);
  for (const std::string& caption : plot.captions) {
    const std::string text = printable(caption);
    top += kLine;
    body +=
        label(kLeft, top, R"(font-size="12" fill="#4d565e")",
              text.size() > kLongestCaption ? text.substr(0, kLongestCaption - 3) + "..." : text);
  }
  top += 2.5 * kLine;
  const Axis x = size_axis(plot);
  const Axis y = value_axis(plot, top);
  body += grid(x, y);
  body += fmt::format(
      "<rect x=\"{}\" y=\"{}\" width=\"{}\" height=\"{}\" fill=\"none\" stroke=\"#5f6b73\"/>\n",
      kLeft, top, kRight - kLeft, kFrameHeight);
  body +=
      label((kLeft + kRight) / 2, y.from + 2.5 * kLine, R"(text-anchor="middle")", "Message size");
  body += label(-(top + kFrameHeight / 2), kLine + 2,
                R"svg(text-anchor="middle" transform="rotate(-90)")svg", plot.quantity);
  for (std::size_t index = plot.curves.size(); index-- > 0;) {
    body += trace(plot, index, x, y);
  }
  return fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
      "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{0}\" height=\"{1}\" "
      "viewBox=\"0 0 {0} {1}\" font-family=\"sans-serif\" font-size=\"13\" fill=\"#1c2126\">\n"
      "<title>{2}</title>\n<rect width=\"{0}\" height=\"{1}\" fill=\"white\"/>\n{3}</svg>\n",
      kWidth, y.from + 3.5 * kLine, escaped(plot.title), body);
}

}  // namespace adverb::perf
