// Kinds of memory, and the limits of devices.
#include <sys/mman.h>

#include "tests/conformance/suite.hpp"

namespace adverb::conformance {
namespace {

// Above every link's rendezvous threshold, and a whole number of pages.
constexpr std::size_t kLong = kMiB;

CASE(Memory, ConstantDataCanBeSent) {
  static constexpr std::array<std::uint8_t, kLong> kConstant{1, 2, 3};
  run_both([](Side& side) {
    for (const std::size_t size : side.sizes()) {
      const ConstView source = ConstView(kConstant).first(std::min(size, kLong));
      Incoming incoming(side.peer, 1, source.size());
      EXPECT_EQ(protocol_of(side.peer.send(1, source).wait()), side.protocol_for(size));
      incoming.request.wait();
      EXPECT_TRUE(same(incoming.buffer.view(), source));
    }
  });
}

CASE(Memory, ReadOnlyFileMappingCanBeSent) {
  run_both([](Side& side) {
    const Pages pages(kLong);
    pages.map_file(pattern(1, kLong));
    Incoming incoming(side.peer, 1, kLong);
    side.peer.send(1, pages.view()).wait();
    incoming.check();
  });
}

CASE(Regions, MayBeReadOnly) {
  run_both([](Side& side) {
    const Pages pages(kLong);
    fill(pages.view(), 1);
    checked(mprotect(pages.view().data(), kLong, PROT_READ), "mprotect");
    const Region region(side.context, pages.view());
    Incoming incoming(side.peer, 1, kLong);
    const Result sent = side.peer.send(1, pages.view(), {.region = &region}).wait();
    EXPECT_EQ(protocol_of(sent), side.protocol_for(kLong));
    incoming.check();
  });
}

/// Side 0 sends `buffer` and side 1 receives into it; then they swap.
void bounce(Side& side, View buffer, Tag tag, const Options& options = {}) {
  for (int sender = 0; sender < 2; ++sender) {
    const Tag seed = 2 * tag + sender;
    Result result;
    if (side.index() == sender) {
      fill(buffer, seed);
      result = side.peer.send(seed, buffer, options).wait();
    } else {
      result = side.peer.recv(seed, buffer, options).wait();
      EXPECT_TRUE(has_pattern(buffer, seed));
    }
    EXPECT_EQ(protocol_of(result), side.protocol_for(buffer.size()));
  }
}

CASE(Memory, RemappedBufferIsNeverStale) {
  run_both([](Side& side) {
    const Pages pages(kLong);
    const View all = pages.view();
    bounce(side, all, 1);
    pages.replace();
    bounce(side, all, 2);
    checked(madvise(all.data(), all.size(), MADV_DONTNEED), "madvise");
    bounce(side, all, 3);
    // Moves other pages over the second half.
    const Pages other(kLong / 2);
    ASSERT_NE(mremap(other.view().data(), kLong / 2, kLong / 2,
                     MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP, &all[kLong / 2]),
              MAP_FAILED);
    bounce(side, all, 4);
    for (Tag tag = 5; tag < 8; ++tag) {
      Bytes heap(kLong);
      bounce(side, heap, tag);
    }
  });
}

CASE(Memory, RangeBesideADeadOneCanBeSent) {
  run_both([](Side& side) {
    const Pages pages(3 * kLong / 2);
    bounce(side, pages.view().first(kLong), 1);
    checked(mprotect(pages.view().data(), kLong / 2, PROT_NONE), "mprotect");
    bounce(side, pages.view().last(kLong), 2);
  });
}

CASE(Regions, SaveEveryRegistration) {
  run_both([](Side& side) {
    Bytes own(side.large() + 10);
    const Region registered(side.context, own);
    const Region allocated = Region::allocate(side.context, own.size());
    EXPECT_TRUE(same({reinterpret_cast<std::uint8_t*>(allocated.bytes().data()), own.size()}, own));
    const std::uint64_t before = counter(side.peer, "registrations");
    for (const Region* region : {&registered, &allocated}) {
      for (const std::size_t size : side.sizes()) {
        const View part(reinterpret_cast<std::uint8_t*>(&region->bytes()[7]), size);
        bounce(side, part, 1, {.region = region});
        bounce(side, part, 2);
      }
    }
    EXPECT_EQ(counter(side.peer, "registrations"), before);
    bounce(side, Guarded(side.large()).view(), 3);
    EXPECT_EQ(counter(side.peer, "registrations") > before, target().verbs());
  });
}

CASE(Regions, MayBeDestroyedWhileInUse) {
  run_both([](Side& side) {
    Region region = Region::allocate(side.context, kLong);
    fill({reinterpret_cast<std::uint8_t*>(region.bytes().data()), kLong}, 1);
    Request sent = side.peer.send(1, region.bytes(), {.region = &region});
    region = {};
    side.sync();
    receive(side.peer, 1, kLong);
    sent.wait();
  });
}

CASE(Regions, DestroyedOneLeavesNothingStale) {
  run_both([](Side& side) {
    const Pages pages(kLong);
    for (Tag tag = 0; tag < 2; ++tag) {
      const Region region(side.context, pages.view());
      bounce(side, pages.view(), tag);
    }
    pages.replace();
    bounce(side, pages.view(), 2);
  });
}

CASE_IF(Limits, MessageOverTheDevicesSizeLimitIsSplit, target().verbs()) {
  // Soft-RoCE's limit is 8 MiB.
  const auto limit = static_cast<std::uint32_t>(scaled(64 * kKiB, 8 * kMiB));
  run_both({.settings = {{"RENDEZVOUS_FROM", "32k"}}, .max_message = limit}, [=](Side& side) {
    std::vector<std::size_t> sizes = {limit + 1};
    if (target().model()) {
      sizes.insert(sizes.end(), {limit - 1, limit, 300 * std::size_t{limit} + 1});
    }
    for (const std::size_t size : sizes) {
      const auto move = side.index() == 0 ? send : receive;
      EXPECT_EQ(protocol_of(move(side.peer, size, size, {})), "rendezvous");
    }
  });
}

CASE_IF(Limits, UnprivilegedUserMovesMoreThanItMayLock, target().verbs()) {
  run_both({.memlock = 8 * kMiB}, [](Side& side) {
    const auto move = side.index() == 0 ? send : receive;
    EXPECT_EQ(protocol_of(move(side.peer, 1, 16 * kMiB + 1, {})), "copied-rendezvous");
    if (side.index() == 0) {
      EXPECT_GT(counter(side.peer, "fallbacks"), 0U);
    }
    // What fits is still not copied.
    for (const std::size_t size : side.sizes()) {
      EXPECT_EQ(protocol_of(exchange(side.peer, 2, size)), side.protocol_for(size));
    }
  });
}

CASE_IF(Limits, CachedRegistrationsLeaveRoomForAnUnprivilegedUser, target().lab()) {
  run_both({.memlock = 8 * kMiB}, [](Side& side) {
    // On a kernel with MADV_GUARD_INSTALL, the cache is off by default.
    const bool cached = madvise(nullptr, 0, 102) != 0;
    const Pages pages(12 * kLong);
    for (Tag tag = 0; tag < 12; ++tag) {
      bounce(side, pages.view().subspan(tag * kLong, kLong), tag);
    }
    const std::uint64_t before = counter(side.peer, "registrations");
    bounce(side, pages.view().last(kLong), 12);
    EXPECT_EQ(counter(side.peer, "registrations") - before, cached ? 0U : 2U);
    pages.replace();
    bounce(side, pages.view().last(kLong), 13);
    EXPECT_EQ(counter(side.peer, "fallbacks"), 0U);
  });
}

CASE_IF(Limits, CachedRegistrationsGiveWayToTransfersAndRegions, target().verbs()) {
  run_both({.settings = {{"REGISTRATION_CACHE", "64MiB"}, {"CACHE_IGNORES_GUARDS", "on"}},
            .memlock = 8 * kMiB},
           [](Side& side) {
             const Pages pages(6 * kLong);
             for (Tag tag = 0; tag < 6; ++tag) {
               bounce(side, pages.view().subspan(tag * kLong, kLong), tag);
             }
             EXPECT_NO_THROW(std::ignore = Region::allocate(side.context, 3 * kLong));
             EXPECT_EQ(counter(side.peer, "fallbacks"), 0U);
           });
}

CASE_IF(Huge, MessageOverFourGibibytesArrivesWhole, target().place == Place::kProcesses) {
  static constexpr std::size_t kSize = (std::size_t{1} << 32) + 1;
  // An odd number of pages, even of 64 KiB, so that an offset cut to 31 or 32 bits reads other
  // data.
  static constexpr std::size_t kFileBytes = 67 * 64 * kKiB;
  run(
      [](Side& side) {
        const Pages source(kSize);
        source.map_file(pattern(1, kFileBytes));
        EXPECT_EQ(side.peer.send(1, source.view()).wait().size, kSize);
      },
      [](Side& side) {
        const Pages destination(kSize);
        const View all = destination.view();
        // Only for speed, so a refusal does not matter.
        madvise(all.data(), all.size(), MADV_HUGEPAGE);
        const Bytes file = pattern(1, kFileBytes);
        for (const std::size_t mark : {kSize / 2, kSize - 1}) {
          ASSERT_NE(file[mark % kFileBytes], file[0]);
          ASSERT_NE(file[mark % kFileBytes], 0);
        }
        EXPECT_EQ(side.peer.probe(1).wait().size, kSize);
        const Result result = side.peer.recv(1, all).wait();
        EXPECT_EQ(result.size, kSize);
        EXPECT_EQ(protocol_of(result), side.protocol_for(kSize));
        for (std::size_t at = 0; at < kSize; at += kFileBytes) {
          const std::size_t length = std::min(kFileBytes, kSize - at);
          ASSERT_TRUE(same(all.subspan(at, length), ConstView(file).first(length))) << "at " << at;
        }
      });
}

}  // namespace
}  // namespace adverb::conformance
