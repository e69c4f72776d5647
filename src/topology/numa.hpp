#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace adverb::topology {

inline constexpr int kUnknownNode = -1;

/// The NUMA node that a thread's new memory comes from. It runs on `running_on`, and its memory
/// policy has a bit for each of the first 64 nodes that it is confined to, or none.
[[nodiscard]] int home_node(int running_on, std::uint64_t policy);

/// That of the calling thread.
[[nodiscard]] int this_threads_node();

/// Asks for whole pages, not yet touched, to come from `node`. It does nothing if the node is
/// unknown, the kernel refuses, or the calling thread has a memory policy, which is the user's
/// word.
void prefer_node(void* pages, std::size_t size, int node) noexcept;

/// The node of the RDMA device with this folder in sysfs.
[[nodiscard]] int device_node(const std::string& folder);

}  // namespace adverb::topology
