#pragma once

// The ways in which a program can put other pages at an address.

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <span>
#include <thread>

namespace adverb::test {

using Span = std::span<std::uint8_t>;

inline constexpr int kReadWrite = PROT_READ | PROT_WRITE;
inline constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS;

/// A private anonymous mapping, so far from others that it merges with none, and that no other
/// thread's mmap takes its place while it is unmapped.
class Area {
 public:
  explicit Area(std::size_t size) {
    constexpr std::size_t kGap = std::size_t{256} << 20;
    auto* all =
        static_cast<std::uint8_t*>(mmap(nullptr, 2 * kGap + size, PROT_NONE, kAnonymous, -1, 0));
    bytes_ = {all + kGap, size};
    munmap(all, kGap);
    munmap(all + kGap + size, kGap);
    EXPECT_EQ(mprotect(bytes_.data(), size, kReadWrite), 0);
  }
  Area(const Area&) = delete;
  Area& operator=(const Area&) = delete;
  ~Area() { munmap(bytes_.data(), bytes_.size()); }

  [[nodiscard]] Span bytes() const { return bytes_; }
  operator Span() const { return bytes_; }

 private:
  Span bytes_;
};

inline void map_over(Span at, int protection = kReadWrite, int flags = kAnonymous, int fd = -1) {
  EXPECT_EQ(mmap(at.data(), at.size(), protection, flags | MAP_FIXED, fd, 0), at.data());
}

/// Waits for the address to be free.
inline void map_again(Span at) {
  while (mmap(at.data(), at.size(), kReadWrite, kAnonymous | MAP_FIXED_NOREPLACE, -1, 0) ==
         MAP_FAILED) {
    ASSERT_EQ(errno, EEXIST);
    std::this_thread::yield();
  }
}

/// The kernel reports this to no userfaultfd.
inline void attach_segment(Span at) {
  const int id = shmget(IPC_PRIVATE, at.size(), 0600);
  EXPECT_EQ(shmat(id, at.data(), SHM_REMAP), at.data());
  shmctl(id, IPC_RMID, nullptr);
}

inline void move_pages(Span from, Span to, int flags = 0) {
  EXPECT_EQ(mremap(from.data(), from.size(), from.size(), MREMAP_MAYMOVE | MREMAP_FIXED | flags,
                   to.data()),
            to.data());
}

/// A test that uses kReplacements ends with `unmapping = {}`.
inline std::jthread unmapping;

struct Replacement {
  const char* name;
  void (*replace)(Span);
};

/// Each leaves private anonymous memory there.
inline constexpr auto kReplacements = std::to_array<Replacement>({
    {"munmap",
     [](Span at) {
       munmap(at.data(), at.size());
       map_again(at);
     }},
    {"munmap that has not returned",
     [](Span at) {
       unmapping = std::jthread([at] { syscall(SYS_munmap, at.data(), at.size()); });
       map_again(at);
     }},
    {"MAP_FIXED", [](Span at) { map_over(at); }},
    {"system calls",
     [](Span at) {
       syscall(SYS_munmap, at.data(), at.size());
       syscall(SYS_mmap, at.data(), at.size(), kReadWrite, kAnonymous | MAP_FIXED, -1, 0);
     }},
    {"MADV_DONTNEED", [](Span at) { madvise(at.data(), at.size(), MADV_DONTNEED); }},
    {"MADV_DONTNEED on one page",
     [](Span at) { madvise(&at[at.size() / 2], getpagesize(), MADV_DONTNEED); }},
    {"MADV_FREE", [](Span at) { madvise(at.data(), at.size(), MADV_FREE); }},
    {"mremap onto it", [](Span at) { move_pages(Area(at.size()), at); }},
    {"mremap away",
     [](Span at) {
       move_pages(at, Area(at.size()));
       map_again(at);
     }},
    {"MREMAP_DONTUNMAP", [](Span at) { move_pages(at, Area(at.size()), MREMAP_DONTUNMAP); }},
    {"mremap shrinking and growing",
     [](Span at) {
       EXPECT_EQ(mremap(at.data(), at.size(), at.size() / 2, 0), at.data());
       EXPECT_EQ(mremap(at.data(), at.size() / 2, at.size(), 0), at.data());
     }},
    {"shmat",
     [](Span at) {
       attach_segment(at);
       shmdt(at.data());
       map_again(at);
     }},
});

}  // namespace adverb::test
