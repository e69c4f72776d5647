#include "tests/conformance/payload.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <random>

#include "tests/conformance/system.hpp"

namespace adverb {

void PrintTo(Errc code, std::ostream* out) {
  *out << adv_status_name(static_cast<adv_status>(code));
}

namespace conformance {
namespace {

// A prime, so that a piece that lands a frame or a page away from its place does not match.
constexpr std::size_t kPeriod = 262139;
// Another, so that seeds below the period all start at different places.
constexpr std::size_t kSeedStride = 7919;
// Odd, so that buffers are unaligned; longer than a cache line, to catch rounded-up copies.
constexpr std::size_t kGuardBytes = 67;
constexpr std::uint8_t kCanary = 0xc5;

// Patterns are copied from a table, because a loop over bytes is slow in the lab. It is made
// before any fork.
const Bytes kNoise = [] {
  std::minstd_rand random(1);
  Bytes noise(kPeriod);
  for (std::uint8_t& byte : noise) {
    byte = static_cast<std::uint8_t>(random() >> 8);
  }
  return noise;
}();

bool all_canary(ConstView bytes) {
  return bytes[0] == kCanary && std::memcmp(bytes.data(), &bytes[1], bytes.size() - 1) == 0;
}

std::uint8_t* map(void* at, std::size_t size, int protection, int flags, int file = -1) {
  void* mapped = mmap(at, size, protection, flags | (at != nullptr ? MAP_FIXED : 0), file, 0);
  checked(mapped == MAP_FAILED ? -1 : 0, "mmap");
  return static_cast<std::uint8_t*>(mapped);
}

std::uint8_t* map_zeroes(void* at, std::size_t size) {
  return map(at, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE);
}

bool in_space(ConstView bytes) {
  return Space::current() != nullptr && !bytes.empty() && Space::current()->holds(bytes.data());
}

Block patterned(std::uint64_t seed, std::size_t size) {
  Block block = allocate(size);
  fill(block.view, seed);
  return block;
}

}  // namespace

Block allocate(std::size_t size) {
  if (Space::current() != nullptr && size != 0) {
    return Space::current()->allocate(size);
  }
  const auto bytes = std::make_shared<Bytes>(size);
  return {*bytes, bytes};
}

void store(View to, ConstView from) {
  if (in_space(to)) {
    Space::current()->store(to, from);
  } else {
    std::ranges::copy(from, to.begin());
  }
}

Bytes load(ConstView from) {
  return in_space(from) ? Space::current()->load(from) : Bytes(from.begin(), from.end());
}

void fill(View bytes, std::uint64_t seed) {
  if (in_space(bytes)) {
    store(bytes, pattern(seed, bytes.size()));
    return;
  }
  for (std::size_t from = seed % kPeriod * kSeedStride % kPeriod; !bytes.empty(); from = 0) {
    const std::size_t length = std::min(bytes.size(), kPeriod - from);
    std::memcpy(bytes.data(), &kNoise[from], length);
    bytes = bytes.subspan(length);
  }
}

Bytes pattern(std::uint64_t seed, std::size_t size) {
  Bytes bytes(size);
  fill(bytes, seed);
  return bytes;
}

testing::AssertionResult has_pattern(ConstView bytes, std::uint64_t seed) {
  if (in_space(bytes)) {
    return has_pattern(load(bytes), seed);
  }
  const Bytes period = pattern(seed, std::min(bytes.size(), kPeriod));
  for (std::size_t at = 0; at < bytes.size(); at += kPeriod) {
    const std::size_t length = std::min(bytes.size() - at, kPeriod);
    if (auto result = same(bytes.subspan(at, length), ConstView(period).first(length)); !result) {
      return result << ", from offset " << at << " of " << bytes.size() << " with seed " << seed;
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult same(ConstView actual, ConstView expected) {
  if (in_space(actual)) {
    return same(load(actual), expected);
  }
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " bytes, not " << expected.size();
  }
  if (actual.empty() || std::memcmp(actual.data(), expected.data(), actual.size()) == 0) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << "byte " << std::ranges::mismatch(actual, expected).in1 - actual.begin() << " of "
         << actual.size() << " differs";
}

Guarded::Guarded(std::size_t size) : block_(allocate(size + 2 * kGuardBytes)) { reset(); }

View Guarded::view() {
  return block_.view.subspan(kGuardBytes, block_.view.size() - 2 * kGuardBytes);
}

void Guarded::reset() {
  const View all = block_.view;
  if (in_space(all)) {
    Bytes canaries(all.size());
    std::memset(canaries.data(), kCanary, canaries.size());
    store(all, canaries);
  } else {
    std::memset(all.data(), kCanary, all.size());
  }
}

testing::AssertionResult Guarded::untouched(std::size_t used) const {
  const ConstView all = block_.view;
  const auto intact = [](ConstView part) {
    return in_space(part) ? all_canary(load(part)) : all_canary(part);
  };
  if (intact(all.first(kGuardBytes)) && intact(all.subspan(kGuardBytes + used))) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "memory outside the first " << used << " bytes has changed";
}

Pages::Pages(std::size_t size) : view_(map_zeroes(nullptr, size), size) {}

Pages::~Pages() { munmap(view_.data(), view_.size()); }

void Pages::replace() const { map_zeroes(view_.data(), view_.size()); }

void Pages::map_file(ConstView content) const {
  const File file(checked(memfd_create("conformance", MFD_CLOEXEC), "memfd_create"));
  ASSERT_EQ(write(file.get(), content.data(), content.size()), std::ssize(content));
  for (std::size_t at = 0; at < view_.size(); at += content.size()) {
    map(&view_[at], std::min(content.size(), view_.size() - at), PROT_READ, MAP_SHARED, file.get());
  }
}

Outgoing::Outgoing(const EndpointRef& to, Tag tag, std::size_t size, const Options& options)
    : block(patterned(tag, size)), bytes(block.view), request(to.send(tag, bytes, options)) {}

Incoming::Incoming(const EndpointRef& from, Tag tag, std::size_t size, const Options& options)
    : buffer(size), request(from.recv(tag, buffer.view(), options)) {}

Incoming::Incoming(const Engine& engine, Tag tag, std::size_t size, const Options& options)
    : buffer(size), request(engine.recv_any(tag, buffer.view(), options)) {}

Result Incoming::check() {
  Result result = request.wait();
  EXPECT_EQ(result.size, buffer.view().size()) << "tag " << result.tag;
  EXPECT_TRUE(has_pattern(buffer.view(), result.tag)) << protocol_of(result);
  EXPECT_TRUE(buffer.untouched(buffer.view().size())) << protocol_of(result);
  return result;
}

Result send(const EndpointRef& to, Tag tag, std::size_t size, const Options& options) {
  return Outgoing(to, tag, size, options).request.wait();
}

Result receive(const EndpointRef& from, Tag tag, std::size_t size, const Options& options) {
  Result result = Incoming(from, tag, size, options).check();
  EXPECT_EQ(result.tag & ~options.ignore, tag & ~options.ignore);
  return result;
}

Result exchange(const EndpointRef& with, Tag tag, std::size_t size) {
  Outgoing message(with, tag, size);
  Result received = receive(with, tag, size);
  message.request.wait();
  return received;
}

testing::AssertionResult ends_with(Request& request, Errc expected) {
  const Result result = request.try_wait();
  if (result.status == expected && result.error.empty() == (expected == Errc::ok)) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "it ended with " << testing::PrintToString(result.status)
                                     << " and the text \"" << result.error << '"';
}

testing::AssertionResult ends_with(Request&& request, Errc expected) {
  return ends_with(request, expected);
}

std::uint64_t counter(const EndpointRef& endpoint, const std::string& name) {
  return endpoint.counters().at(name);
}

std::string protocol_of(const Result& result) { return adv_protocol_name(result.protocol); }

}  // namespace conformance
}  // namespace adverb
