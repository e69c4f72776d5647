// The size of a read's chunks, by made-up times.

#include <gtest/gtest.h>

#include "shm/chunk_size.hpp"

namespace adverb::shm {
namespace {

constexpr std::size_t kStart = std::size_t{512} << 10;

// Copies chunks at so many bytes a nanosecond. Returns the longest chunk afterwards.
std::size_t copy(ChunkSize& size, int chunks, double speed) {
  for (; chunks != 0; --chunks) {
    const std::size_t bytes = size.longest();
    size.note(bytes, os::Duration(static_cast<long>(static_cast<double>(bytes) / speed)));
  }
  return size.longest();
}

TEST(ChunkSize, FollowsTheSpeedWithinItsBounds) {
  ChunkSize size;
  EXPECT_EQ(copy(size, 100, 5), kStart);
  EXPECT_EQ(copy(size, 100, 20), 4 * kStart);
  EXPECT_EQ(copy(size, 100, 2), kStart / 2);
  EXPECT_EQ(copy(size, 100, 1000), ChunkSize::kMostLongest);
  EXPECT_EQ(copy(size, 100, 0.01), ChunkSize::kLeastLongest);
}

TEST(ChunkSize, ComesToRestAtEverySpeed) {
  for (int tenths = 1; tenths < 1000; ++tenths) {
    ChunkSize size;
    const std::size_t settled = copy(size, 20, tenths / 10.0);
    for (int chunk = 0; chunk < 20; ++chunk) {
      ASSERT_EQ(copy(size, 1, tenths / 10.0), settled) << tenths;
    }
  }
}

TEST(ChunkSize, FewSlowChunksAndShortOnesChangeNothing) {
  ChunkSize size;
  for (int round = 0; round < 10; ++round) {
    EXPECT_EQ(copy(size, 3, 0.01), kStart);
    EXPECT_EQ(copy(size, 1, 5), kStart);
  }
  for (int chunk = 0; chunk < 10; ++chunk) {
    size.note(kStart / 2, std::chrono::seconds(1));
  }
  EXPECT_EQ(size.longest(), kStart);
}

TEST(ChunkSize, CutsALongReadIntoAnEvenNumberOfChunksWithinTheLongest) {
  for (const double speed : {0.01, 5.0, 1000.0}) {
    ChunkSize size;
    const std::size_t longest = copy(size, 100, speed);
    for (std::size_t read = 100'001; read < (std::size_t{64} << 20); read += read / 7) {
      const std::size_t chunk = size.of(read);
      ASSERT_TRUE(chunk <= longest && chunk % kLine == 0) << read;
      ASSERT_EQ((read + chunk - 1) / chunk % 2, 0U) << read;
    }
  }
}

}  // namespace
}  // namespace adverb::shm
