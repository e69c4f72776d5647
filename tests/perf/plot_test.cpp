#include "perf/plot.hpp"

#include <gtest/gtest.h>

#include <limits>

namespace adverb::perf {
namespace {

using Point = std::pair<double, double>;

std::vector<Point> points_of(const std::string& svg) {
  std::vector<Point> points;
  for (std::size_t at = svg.find("<circle"); at != std::string::npos;
       at = svg.find("<circle", at + 1)) {
    points.emplace_back(std::stod(svg.substr(svg.find("cx=\"", at) + 4)),
                        std::stod(svg.substr(svg.find("cy=\"", at) + 4)));
  }
  return points;
}

TEST(Plot, EqualRatiosAreEqualSteps) {
  const auto points = points_of(draw({.sizes = {2, 64, 2048}, .curves = {{"a", {0.5, 15, 450}}}}));
  ASSERT_EQ(points.size(), 3U);
  EXPECT_GT(points[1].first, points[0].first);
  EXPECT_LT(points[1].second, points[0].second);
  EXPECT_NEAR(points[2].first + points[0].first, 2 * points[1].first, 0.2);
  EXPECT_NEAR(points[2].second + points[0].second, 2 * points[1].second, 0.2);
}

TEST(Plot, OnePointOrNoneStillHasAxes) {
  for (const double value : {10.0, 0.0, std::numeric_limits<double>::infinity()}) {
    for (const std::uint64_t size : {1, 1024, 1000}) {
      const std::string svg = draw({.sizes = {size}, .curves = {{"a", {value}}}});
      EXPECT_EQ(points_of(svg).size(), value == 10 ? 1U : 0U);
      EXPECT_EQ(svg.find("nan"), std::string::npos);
      EXPECT_EQ(svg.find("inf"), std::string::npos);
    }
  }
}

TEST(Plot, TextStaysText) {
  const std::string odd = "<b>&\x01\xff";
  const std::string svg = draw(
      {.title = odd, .captions = {odd}, .quantity = odd, .sizes = {8}, .curves = {{odd, {1}}}});
  EXPECT_NE(svg.find("&lt;b&gt;&amp;\\x01\\xff"), std::string::npos);
  EXPECT_EQ(svg.find("<b>"), std::string::npos);
  EXPECT_EQ(svg.find_first_of("\x01\xff"), std::string::npos);
}

}  // namespace
}  // namespace adverb::perf
