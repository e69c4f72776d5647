#pragma once

#include <mutex>

namespace adverb::os {

/// Rises in the child at each fork. An object from an earlier generation is the parent's.
/// Only a child's first instructions write it, so reading needs no lock.
[[gnu::visibility("hidden")]] extern unsigned fork_generation;

/// Holds off fork in other threads, and guards the list of descriptors that a child closes.
/// The first call installs the fork handlers.
[[nodiscard]] std::unique_lock<std::mutex> hold_fork();

/// Adds a descriptor to that list or removes it. The caller holds `hold_fork()`.
void set_closed_in_child(int fd, bool closed);

}  // namespace adverb::os
