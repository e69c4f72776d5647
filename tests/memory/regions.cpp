#include <gtest/gtest.h>

#include <array>

#include "memory/block_cache.hpp"
#include "memory/region.hpp"
#include "os/error.hpp"

namespace adverb::memory {
namespace {

struct CountingDomain final : Domain {
  std::unique_ptr<Registration> add(const void* /*data*/, std::size_t /*size*/,
                                    unsigned access) override {
    if (read_only && (access & kLocalWrite) != 0) {
      throw os::Error(ADV_ERR_INVALID_ARGUMENT, "read-only");
    }
    ++added;
    return std::make_unique<Registration>();
  }
  [[nodiscard]] std::uint32_t id() const noexcept override { return 1; }
  [[nodiscard]] bool has_atomics() const noexcept override { return false; }

  bool read_only = false;
  int added = 0;
};

TEST(Regions, LookUpFindsALongRegionBehindShortOnes) {
  std::array<std::byte, 1000> memory{};
  RegionTable table;
  const auto outer = std::make_shared<Region>(&memory[100], 800);
  const auto inner = std::make_shared<Region>(&memory[200], 10);
  table.add(outer);
  table.add(inner);
  EXPECT_EQ(table.find(&memory[205], 695), outer);
  EXPECT_EQ(table.find(&memory[205], 696), nullptr);
  EXPECT_EQ(table.find(&memory[99], 2), nullptr);
  table.remove(*outer);
  EXPECT_EQ(table.find(&memory[205], 5), inner);
  EXPECT_EQ(table.find(&memory[205], 6), nullptr);
}

TEST(Regions, RegisterOnceForEachDomain) {
  const auto region = std::make_shared<Region>(os::Mapping(4096));
  std::array<CountingDomain, 2> domains;
  for (int round = 0; round < 3; ++round) {
    for (CountingDomain& domain : domains) {
      EXPECT_TRUE(region->pin(domain, kLocalWrite));
      EXPECT_EQ(domain.added, 1);
    }
  }
}

TEST(Regions, ReadOnlyMemoryServesSendsAlone) {
  const auto region = std::make_shared<Region>("text", 4);
  CountingDomain domain;
  domain.read_only = true;
  EXPECT_TRUE(region->pin(domain, kRemoteRead));
  EXPECT_FALSE(region->pin(domain, kLocalWrite));
}

TEST(Regions, PinKeepsItsRegion) {
  CountingDomain domain;
  auto region = std::make_shared<Region>(os::Mapping(4096));
  const std::weak_ptr<Region> watcher = region;
  Pin pin = region->pin(domain, kRemoteRead);
  region.reset();
  EXPECT_FALSE(watcher.expired());
  pin.reset();
  EXPECT_TRUE(watcher.expired());
}

TEST(BlockCache, ReusesABlockForAnySizeOfItsClass) {
  BlockCache cache;
  void* const first = cache.allocate(130);
  cache.free(first, 130);
  void* const larger = cache.allocate(257);
  void* const again = cache.allocate(256);
  EXPECT_NE(larger, first);
  EXPECT_EQ(again, first);
  cache.free(larger, 257);
  cache.free(again, 256);
}

}  // namespace
}  // namespace adverb::memory
