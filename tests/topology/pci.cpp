#include "topology/pci.hpp"

#include <gtest/gtest.h>

namespace adverb::topology {
namespace {

const std::string kRoot = "/sys/devices/pci0000:3a";
const std::string kSwitch = kRoot + "/0000:3a:00.0/0000:3b:00.0";
const std::string kGpu = kSwitch + "/0000:3c:00.0/0000:3d:00.0";

TEST(Pci, DistanceCountsStepsThroughTheTree) {
  EXPECT_EQ(pci_distance(kGpu, kGpu), 0);
  EXPECT_EQ(pci_distance(kGpu, kSwitch + "/0000:3c:04.0/0000:3e:00.0"), 4);
  EXPECT_EQ(pci_distance(kGpu, kRoot + "/0000:3a:02.0/0000:40:00.0"), 6);
  EXPECT_EQ(pci_distance(kRoot + "/0000:3a:02.0/0000:40:00.0", kGpu), 6);
}

TEST(Pci, AnotherHostBridgeIsFartherThanTheUnknown) {
  EXPECT_EQ(pci_distance(kGpu, "/sys/devices/pci0000:85/0000:85:00.0"), kAcrossHostBridges);
  EXPECT_EQ(pci_distance(kGpu, ""), kUnknownDistance);
  EXPECT_EQ(pci_distance("/sys/devices/platform/pcie/card", kGpu), kUnknownDistance);
  EXPECT_EQ(pci_path_of_address(""), "");
}

}  // namespace
}  // namespace adverb::topology
