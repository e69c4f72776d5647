#pragma once

// What this kernel offers, found out without the code under test.

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <thread>

namespace adverb::test {

inline constexpr int kGuardInstall = 102;

/// A page, and a userfaultfd that watches it if it can.
struct WatchedPage {
  WatchedPage() noexcept {
    uffdio_api api{.api = UFFD_API,
                   .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE};
    uffdio_register request{.range = {reinterpret_cast<std::uintptr_t>(page), size},
                            .mode = UFFDIO_REGISTER_MODE_WP};
    works = ioctl(events, UFFDIO_API, &api) == 0 && ioctl(events, UFFDIO_REGISTER, &request) == 0;
    // Before Linux 5.13 the call is unknown, and fails with EINVAL.
    uffdio_continue elsewhere{.range = {request.range.start - size, 2 * size}};
    works = works && ioctl(events, UFFDIO_CONTINUE, &elsewhere) != 0 && errno == ENOENT;
  }
  WatchedPage(const WatchedPage&) = delete;
  WatchedPage& operator=(const WatchedPage&) = delete;
  ~WatchedPage() {
    close(events);
    munmap(page, size);
  }

  std::size_t size = getpagesize();
  void* page = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  int events = static_cast<int>(syscall(SYS_userfaultfd, O_NONBLOCK | UFFD_USER_MODE_ONLY));
  bool works = false;
};

inline const bool kUserfaultfdWorks = WatchedPage().works;

/// Whether MADV_GUARD_INSTALL exists and sends no event.
inline bool kernel_hides_guards() {
  const WatchedPage watched;
  std::atomic<int> result = 1;
  const std::jthread guard([&] { result = madvise(watched.page, watched.size, kGuardInstall); });
  for (uffd_msg event{}; result == 1; std::this_thread::yield()) {
    if (read(watched.events, &event, sizeof event) > 0) {
      return false;
    }
  }
  return result == 0;
}

}  // namespace adverb::test
