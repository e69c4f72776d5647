#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "shm/transport.hpp"
#include "tests/link/harness.hpp"

namespace adverb::shm::test {

using link::test::Bytes;
using link::test::End;
using link::test::Harness;
using link::test::Pair;
using link::test::pattern;

/// Takes, for each side, whether it may use cross-memory attach.
inline std::unique_ptr<link::test::Factory> factory(bool dialler = true, bool listener = true) {
  struct Shm final : link::test::Factory {
    std::shared_ptr<link::Transport> make_transport(int side, std::shared_ptr<os::Poller> poller,
                                                    boost::asio::io_context& /*control*/) override {
      return shm::make_transport(std::move(poller), cross_memory.at(side));
    }
    std::array<bool, 2> cross_memory{};
  };
  auto made = std::make_unique<Shm>();
  made->cross_memory = {dialler, listener};
  return made;
}

inline link::Transfer read_of(const void* source, std::span<std::byte> target) {
  return {.local = target.data(),
          .size = target.size(),
          .remote_address = reinterpret_cast<std::uintptr_t>(source)};
}

}  // namespace adverb::shm::test
