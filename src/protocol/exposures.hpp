#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "memory/domain.hpp"
#include "os/error.hpp"
#include "protocol/remote_key.hpp"
#include "protocol/wire.hpp"

namespace adverb::protocol {

/// The memory that one engine's peers may use with a key.
class Exposures {
 public:
  /// Completes `key`, whose identity, bounds and rights are set, by registering its memory in
  /// `domains`. Where that fails for a limit, peers go through this engine; the errors are
  /// returned.
  std::vector<os::Error> add(RemoteKey& key,
                             std::span<const std::shared_ptr<memory::Domain>> domains);

  /// False if there is no such key.
  bool remove(std::uint64_t id) noexcept { return entries_.erase(id) != 0; }
  void clear() noexcept { entries_.clear(); }

  /// The start of `extent`, if the key exists, covers it and has `right`; else null.
  [[nodiscard]] std::byte* find(std::uint64_t id, Extent extent,
                                std::uint32_t right) const noexcept;

 private:
  struct Entry {
    std::span<std::byte> memory;
    std::uint32_t rights;
    std::vector<std::unique_ptr<memory::Registration>> registrations;
  };

  std::unordered_map<std::uint64_t, Entry> entries_;
};

}  // namespace adverb::protocol
