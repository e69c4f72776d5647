#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "perf/pattern.hpp"
#include "perf/sizes.hpp"
#include "perf/statistics.hpp"

namespace adverb::perf {
namespace {

using Bytes = std::vector<std::byte>;

Bytes message(std::size_t size, std::uint64_t number) {
  Bytes bytes(size);
  fill_pattern(bytes, number, Side::kClient);
  return bytes;
}

TEST(Sizes, UnitsArePowersOf1024) {
  for (const char* text : {"4096", "4k", "4K", "4KiB", "4 kb", "4Ki", "4096B", "04096"}) {
    EXPECT_EQ(parse_size(text), 4096U) << text;
  }
  EXPECT_EQ(parse_size("0"), 0U);
  EXPECT_EQ(parse_size("1.5M"), 3U << 19);
  EXPECT_EQ(parse_size("5G"), 5ULL << 30);
  EXPECT_EQ(parse_size("4294967297"), (1ULL << 32) + 1);
}

TEST(Sizes, JunkAndOverflowAreRefused) {
  for (const char* text : {"", "k", "-1", "-0", "1.5", "4.096", "4,096", "4 096", "4kk", "4ib",
                           "1e3", "0x10", "inf", "nan", "8192T", "18446744073709551616"}) {
    EXPECT_EQ(parse_size(text), std::nullopt) << text;
  }
}

TEST(Sizes, TextHasTheLargestUnit) {
  EXPECT_EQ(size_text(1023), "1023 B");
  EXPECT_EQ(size_text(65536), "64 KiB");
  EXPECT_EQ(size_text(3ULL << 29), "1.5 GiB");
}

TEST(Statistics, ShortTimesAreExact) {
  Samples samples;
  for (int time = 1000; time > 0; --time) {
    samples.add(time * 2);
  }
  const Latency half = samples.summary(2000);
  EXPECT_DOUBLE_EQ(half.min, 0.001);
  EXPECT_DOUBLE_EQ(half.max, 1);
  EXPECT_DOUBLE_EQ(half.mean, 0.5005);
  EXPECT_DOUBLE_EQ(half.p50, 0.5);
  EXPECT_DOUBLE_EQ(half.p99, 0.99);
  EXPECT_DOUBLE_EQ(half.p999, 0.999);
  EXPECT_NEAR(half.stdev, 0.288675, 1e-6);
}

TEST(Statistics, OneSampleIsEveryPercentile) {
  Samples samples;
  samples.add(12'345'678'901);
  const Latency one = samples.summary(1000);
  for (const double value : {one.min, one.max, one.mean, one.p50, one.p99, one.p999}) {
    EXPECT_DOUBLE_EQ(value, 12'345'678.901);
  }
  EXPECT_NEAR(one.stdev, 0, 1);
}

TEST(Statistics, LongTimesAgreeWithSorting) {
  std::mt19937_64 random(1);
  for (int bits = 8; bits < 44; ++bits) {
    Samples samples;
    std::vector<double> sorted;
    for (int i = 0; i < 200; ++i) {
      const std::uint64_t time = random() >> (64 - bits);
      samples.add(time);
      sorted.push_back(static_cast<double>(time) / 1000);
    }
    std::ranges::sort(sorted);
    EXPECT_NEAR(samples.summary(1000).p50, sorted[99], sorted[99] * 0.0005);
    EXPECT_NEAR(samples.summary(1000).p99, sorted[197], sorted[197] * 0.0005);
  }
}

TEST(Statistics, PeakCountsOnlyWhatBeganAndEndedWithinAStretch) {
  // The second second ends 30 operations, of which 10 were posted before it.
  const std::vector<Stamp> stamps{{0, 0, 0}, {1, 20, 10}, {2, 50, 40}, {10, 60, 60}};
  EXPECT_DOUBLE_EQ(peak_rate(stamps, 1), 20);
  EXPECT_DOUBLE_EQ(peak_rate(stamps, 41), 6);
  EXPECT_DOUBLE_EQ(peak_rate(std::vector<Stamp>{{0, 0, 0}, {0, 1, 1}}, 1), 0);
}

TEST(Pattern, EveryChangedByteIsFoundAtItsOffset) {
  for (std::size_t size = 0; size <= 33; ++size) {
    Bytes bytes = message(size, 7);
    EXPECT_EQ(find_mismatch(bytes, 7, Side::kClient), std::nullopt);
    for (std::size_t offset = 0; offset < size; ++offset) {
      bytes[offset] ^= std::byte{0x40};
      const std::string found = find_mismatch(bytes, 7, Side::kClient).value_or("");
      EXPECT_NE(found.find("offset " + std::to_string(offset) + ","), std::string::npos) << found;
      bytes[offset] ^= std::byte{0x40};
    }
  }
}

TEST(Pattern, ReorderedStaleAndEchoedMessagesAreFound) {
  for (const std::size_t size : {4, 8, 4096}) {
    for (std::uint64_t number = 1; number <= 1024; ++number) {
      EXPECT_TRUE(find_mismatch(message(size, 0), number, Side::kClient));
    }
    EXPECT_TRUE(find_mismatch(message(size, 0), 0, Side::kServer));
    EXPECT_TRUE(find_mismatch(Bytes(size), 0, Side::kClient));
  }
}

TEST(Pattern, SwappedChunksAreFound) {
  Bytes bytes = message(1 << 17, 0);
  std::rotate(bytes.begin(), bytes.begin() + (1 << 16), bytes.end());
  EXPECT_TRUE(find_mismatch(bytes, 0, Side::kClient));
}

}  // namespace
}  // namespace adverb::perf
