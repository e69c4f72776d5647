#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <memory>

#include "os/random.hpp"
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

TEST(Process, CopiesOnlyWhereItFindsTheLandmark) {
  const std::uint64_t name = os::random_id();
  const os::Descriptor listener = listen_at(name);
  const Landmark landmark;
  const Bearing unmapped = Landmark().bearing();
  const Bearing other{landmark.bearing().address, landmark.bearing().value + 1};
  std::byte from{1};
  std::byte to{0};
  const auto address = [](std::byte& byte) { return reinterpret_cast<std::uintptr_t>(&byte); };

  const Process stranger(connect_to(name), unmapped);
  EXPECT_NE(stranger.write(address(from), address(to), 1), 0);
  EXPECT_EQ(stranger.read({&to, 1}, address(from)), ESRCH);
  EXPECT_EQ(to, std::byte{0});
  EXPECT_EQ(Process(connect_to(name), landmark.bearing()).write(address(from), address(to), 1), 0);
  EXPECT_EQ(to, from);
  EXPECT_EQ(Process(connect_to(name), other).read({&to, 1}, address(from)), ESRCH);
}

}  // namespace
}  // namespace adverb::shm
