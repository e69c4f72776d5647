#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <ostream>
#include <string>

#include "tests/link/harness.hpp"

namespace adverb::link::test {

/// One kind of link to hold to the contract.
struct Variant {
  std::string name;  ///< Letters and digits.
  std::function<std::unique_ptr<Factory>()> make_factory;

  friend std::ostream& operator<<(std::ostream& out, const Variant& variant) {
    return out << variant.name;
  }
};

/// The contract of link.hpp and transport.hpp. Link with adverb_link_suite, and write, in this
/// namespace:
///
///     INSTANTIATE_TEST_SUITE_P(Tcp, LinkContract, testing::Values(Variant{"Loopback", make}),
///                              testing::PrintToStringParamName());
class LinkContract : public testing::TestWithParam<Variant> {
 protected:
  /// Memory that links may use until the harness has stopped them.
  Bytes& keep(Bytes bytes) {
    return *kept_.emplace_back(std::make_unique<Bytes>(std::move(bytes)));
  }

  /// A transfer between all of `local`, at `from`, and `remote`, at `to`. It registers both where
  /// the link needs that.
  Transfer prepare(Transfer::Kind kind, const End& from, std::span<std::byte> local, const End& to,
                   std::span<std::byte> remote);
  void post(End& end, const Transfer& transfer);

  /// Flushes large frames to a peer that does not poll, until the link denies one or the credits
  /// run out. Returns whether it denied. Frame number `n` holds `pattern(frame_bytes, n)`.
  static bool flood(End& end);

  /// Stops the links before their memory goes.
  void TearDown() override { harness_.destroy_all(); }

  Harness harness_{GetParam().make_factory()};

 private:
  std::vector<std::unique_ptr<Bytes>> kept_;
  std::vector<std::unique_ptr<memory::Registration>> registrations_;
};

}  // namespace adverb::link::test
