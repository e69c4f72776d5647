#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "adverb/adverb.hpp"
#include "tests/conformance/space.hpp"

namespace adverb {

void PrintTo(Errc code, std::ostream* out);

namespace conformance {

inline constexpr std::size_t kKiB = 1024;
inline constexpr std::size_t kMiB = 1024 * kKiB;

/// From the target's Space, or else the heap. All functions here take both kinds.
[[nodiscard]] Block allocate(std::size_t size);
void store(View to, ConstView from);
[[nodiscard]] Bytes load(ConstView from);

/// Bytes that depend on the seed and do not repeat at any power of two.
void fill(View bytes, std::uint64_t seed);
[[nodiscard]] Bytes pattern(std::uint64_t seed, std::size_t size);
[[nodiscard]] testing::AssertionResult has_pattern(ConstView bytes, std::uint64_t seed);
/// Says where they first differ, without printing them.
[[nodiscard]] testing::AssertionResult same(ConstView actual, ConstView expected);

/// A buffer that starts out as canary bytes, and has more of them on both sides.
class Guarded {
 public:
  explicit Guarded(std::size_t size);

  [[nodiscard]] View view();
  void reset();
  /// Nothing but the buffer's first `used` bytes has changed.
  [[nodiscard]] testing::AssertionResult untouched(std::size_t used = 0) const;

 private:
  Block block_;
};

/// Owns what mmap gave.
class Pages {
 public:
  /// Private, anonymous and writable.
  explicit Pages(std::size_t size);
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages();

  [[nodiscard]] View view() const { return view_; }
  /// Puts new zeroed pages at the same address.
  void replace() const;
  /// Puts read-only shared mappings of a file that holds `content` there, one after another.
  void map_file(ConstView content) const;

 private:
  View view_;
};

/// A posted send of the pattern whose seed is its tag.
struct Outgoing {
  Outgoing(const EndpointRef& to, Tag tag, std::size_t size, const Options& options = {});

  Block block;
  View bytes;
  Request request;
};

/// A posted receive of such a message.
struct Incoming {
  Incoming(const EndpointRef& from, Tag tag, std::size_t size, const Options& options = {});
  /// From any peer.
  Incoming(const Engine& engine, Tag tag, std::size_t size, const Options& options = {});

  /// Waits, and checks that a message filled the buffer with its pattern and wrote nothing else.
  Result check();

  Guarded buffer;
  Request request;
};

/// These two post and wait.
Result send(const EndpointRef& to, Tag tag, std::size_t size, const Options& options = {});
Result receive(const EndpointRef& from, Tag tag, std::size_t size, const Options& options = {});
/// Sends and receives at once, for both sides to call.
Result exchange(const EndpointRef& with, Tag tag, std::size_t size);

/// Waits for a request, and tells whether it ended so. An error must come with its explanation.
[[nodiscard]] testing::AssertionResult ends_with(Request& request, Errc expected);
[[nodiscard]] testing::AssertionResult ends_with(Request&& request, Errc expected);

[[nodiscard]] std::uint64_t counter(const EndpointRef& endpoint, const std::string& name);
[[nodiscard]] std::string protocol_of(const Result& result);

}  // namespace conformance
}  // namespace adverb
