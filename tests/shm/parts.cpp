#include <fcntl.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <memory>

#include "os/random.hpp"
#include "shm/doorbell.hpp"
#include "shm/guard.hpp"
#include "shm/handover.hpp"
#include "shm/process.hpp"
#include "shm/ring.hpp"

namespace adverb::shm {
namespace {

TEST(Ring, OldPayloadNeverPassesForAHeader) {
  const auto lane = std::make_unique<Lane>();
  RingWriter writer(*lane);
  RingReader reader(*lane);
  Cursor place(*lane, 0);
  const auto pass = [&](std::uint32_t size) {
    ASSERT_TRUE(writer.refresh() && writer.has_room(size));
    // Each word is what a header in its place would be during the next lap.
    for (std::size_t at = kHeaderBytes; at <= size; at += kHeaderBytes) {
      const Cursor later(*lane, place.position() + at + kRingBytes);
      const std::uint64_t forged = std::uint64_t{later.stamp()} << 32 | 1;
      std::memcpy(writer.room() + at - kHeaderBytes, &forged, sizeof forged);
    }
    writer.commit(size);
    place = place.after(size);
    std::uint32_t length = 0;
    ASSERT_TRUE(reader.peek(length));
    ASSERT_EQ(length, size);
    std::ignore = reader.pop(length);
    ASSERT_FALSE(reader.peek(length)) << "at " << place.position();
  };
  while (place.position() < 4 * kRingBytes && !HasFailure()) {
    pass(place.position() / kRingBytes % 2 == 0 ? kFrameBytes : 8);
  }
}

TEST(Ring, ReaderCannotConsumeWhatWasNotWritten) {
  const auto lane = std::make_unique<Lane>();
  RingWriter writer(*lane);
  writer.commit(1);
  lane->consumed = kLine;
  EXPECT_TRUE(writer.refresh());
  lane->consumed = kLine + 1;
  EXPECT_FALSE(writer.refresh());
}

TEST(Handover, MemoryMustBeSealedAtTheAgreedSize) {
  const auto loose = os::Descriptor::open("memfd", [] { return memfd_create("", MFD_CLOEXEC); });
  ASSERT_EQ(ftruncate(loose.get(), 4096), 0);
  EXPECT_THROW(std::ignore = os::map_sealed_memory(loose, 4096), os::Error);
  const os::Descriptor sealed = os::make_sealed_memory(4096);
  EXPECT_THROW(std::ignore = os::map_sealed_memory(sealed, 8192), os::Error);
  EXPECT_EQ(os::map_sealed_memory(sealed, 4096).size(), 4096U);
  EXPECT_NE(ftruncate(sealed.get(), 0), 0);
}

TEST(Handover, CallersWithoutTheTokenArePassedOver) {
  const std::uint64_t name = os::random_id();
  const os::Descriptor listener = listen_at(name);
  const os::Descriptor silent = connect_to(name);
  const os::Descriptor wrong = connect_to(name);
  const os::Descriptor right = connect_to(name);
  send_descriptor(wrong, 6, os::make_sealed_memory(1));
  send_descriptor(right, 7, os::make_sealed_memory(2));
  send_descriptor(right, 8, os::make_sealed_memory(2));
  const os::Descriptor accepted = accept_with(listener, 7);
  EXPECT_EQ(os::map_sealed_memory(receive_descriptor(accepted, 7), 2).size(), 2U);
  EXPECT_THROW(std::ignore = receive_descriptor(accepted, 7), os::Error);
}

TEST(Handover, NameThatIsNotHereIsBlamedOnTheNetworkNamespace) {
  const std::uint64_t name = os::random_id();
  std::ignore = listen_at(name);
  try {
    std::ignore = connect_to(name);
    FAIL() << "connected";
  } catch (const os::Error& error) {
    EXPECT_NE(error.message().find("network namespace"), std::string::npos) << error.message();
  }
}

std::uint64_t address_of(std::byte& byte) { return reinterpret_cast<std::uintptr_t>(&byte); }

TEST(Process, ReadsOnlyWhereItFindsTheLandmark) {
  const std::uint64_t name = os::random_id();
  const os::Descriptor listener = listen_at(name);
  const Landmark landmark;
  const Bearing unmapped = Landmark().bearing();
  const Bearing other{landmark.bearing().address, landmark.bearing().value + 1};
  std::byte from{1};
  std::byte to{0};

  EXPECT_EQ(Process(connect_to(name), unmapped).read({&to, 1}, address_of(from)), ESRCH);
  EXPECT_EQ(to, std::byte{0});
  EXPECT_EQ(Process(connect_to(name), landmark.bearing()).read({&to, 1}, address_of(from)), 0);
  EXPECT_EQ(to, from);
  EXPECT_EQ(Process(connect_to(name), other).read({&to, 1}, address_of(from)), ESRCH);
}

TEST(Process, WritesOnlyThroughAnOpenGuard) {
  const std::uint64_t name = os::random_id();
  const os::Descriptor listener = listen_at(name);
  const Process process(connect_to(name), {});
  Guard guard;
  const std::uint64_t unmapped = Guard().address();
  std::byte from{1};
  std::byte to{0};

  EXPECT_NE(process.write(address_of(from), address_of(to), 1, unmapped), 0);
  ASSERT_TRUE(guard.close());
  EXPECT_NE(process.write(address_of(from), address_of(to), 1, guard.address()), 0);
  EXPECT_EQ(to, std::byte{0});
  ASSERT_TRUE(guard.open());
  EXPECT_EQ(process.write(address_of(from), address_of(to), 1, guard.address()), 0);
  EXPECT_EQ(to, from);
  EXPECT_TRUE(guard.close());
}

TEST(Guard, StaysOpenWhileAWriteIsInsideTheSystemCall) {
  Guard guard;
  auto& copying = *reinterpret_cast<std::uint64_t*>(guard.address());
  copying = 1;
  EXPECT_FALSE(guard.close());
  copying = 0;
  EXPECT_TRUE(guard.close());
}

TEST(Doorbell, PeerOfAnotherUserCannotMakeItBlock) {
  os::Descriptor watched;
  const Doorbell doorbell(false, watched);
  ASSERT_EQ(fcntl(watched.get(), F_SETFL, 0), 0);
  const std::uint64_t most = UINT64_MAX - 1;
  ASSERT_GT(write(watched.get(), &most, sizeof most), 0);
  for (int rings = 0; rings < 10'000; ++rings) {
    doorbell.ring();
  }
  pollfd entry{.fd = watched.get(), .events = POLLIN};
  ASSERT_TRUE(Doorbell::needs_draining(watched));
  Doorbell::drain(watched);
  EXPECT_EQ(poll(&entry, 1, 0), 0);
  doorbell.ring();
  EXPECT_EQ(poll(&entry, 1, 0), 1);
}

}  // namespace
}  // namespace adverb::shm
