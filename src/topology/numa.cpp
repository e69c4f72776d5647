#include "topology/numa.hpp"

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <limits>
#include <memory>

namespace adverb::topology {
namespace {

constexpr int kWordBits = std::numeric_limits<std::uint64_t>::digits;
// The kernel refuses a mask with fewer bits than it can have nodes.
constexpr int kMostNodes = 1024;

}  // namespace

int home_node(int running_on, std::uint64_t policy) {
  const bool allowed = running_on >= 0 && running_on < kWordBits && (policy >> running_on & 1) != 0;
  return policy == 0 || allowed ? running_on : std::countr_zero(policy);
}

int this_threads_node() {
  int node = kUnknownNode;
  std::array<std::uint64_t, kMostNodes / kWordBits> policy{};
  // Either may be forbidden in a container, and then changes nothing.
  syscall(SYS_getcpu, nullptr, &node, nullptr);
  syscall(SYS_get_mempolicy, nullptr, policy.data(), kMostNodes, nullptr, 0);
  return home_node(node, policy[0]);
}

void prefer_node(void* pages, std::size_t size, int node) noexcept {
  int mode = MPOL_DEFAULT;
  if (node < 0 || node >= kMostNodes ||
      syscall(SYS_get_mempolicy, &mode, nullptr, 0UL, nullptr, 0UL) != 0 || mode != MPOL_DEFAULT) {
    return;
  }
  std::array<std::uint64_t, kMostNodes / kWordBits> nodes{};
  nodes[node / kWordBits] = std::uint64_t{1} << (node % kWordBits);
  // The kernel reads one bit fewer than it is told.
  syscall(SYS_mbind, pages, size, long{MPOL_PREFERRED}, nodes.data(), kMostNodes + 1UL, 0UL);
}

int device_node(const std::string& folder) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(
      std::fopen((folder + "/device/numa_node").c_str(), "re"), std::fclose);
  std::array<char, 16> text{};
  if (!file || std::fgets(text.data(), text.size(), file.get()) == nullptr) {
    return kUnknownNode;
  }
  char* end = nullptr;
  const long node = std::strtol(text.data(), &end, 10);
  return end != text.data() && node >= 0 && node < kMostNodes ? static_cast<int>(node)
                                                              : kUnknownNode;
}

}  // namespace adverb::topology
