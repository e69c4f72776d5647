#include "protocol/exposures.hpp"

#include <algorithm>

#include "memory/registration_cache.hpp"

namespace adverb::protocol {

std::vector<os::Error> Exposures::add(RemoteKey& key,
                                      std::span<const std::shared_ptr<memory::Domain>> domains) {
  Entry entry{{reinterpret_cast<std::byte*>(key.address), key.size}, 0, {}};
  const unsigned plain_access = ((key.rights & ADV_RIGHT_READ) != 0 ? memory::kRemoteRead : 0U) |
                                ((key.rights & ADV_RIGHT_WRITE) != 0 ? memory::kRemoteWrite : 0U);
  // A card's atomics are not atomic against a processor's or another card's, so one party does
  // them all: the first card if it may and can, else this engine.
  const bool card_may = (key.rights & ADV_RIGHT_CARD_ATOMIC) != 0;
  if (card_may) {
    key.rights = (key.rights & ~ADV_RIGHT_CARD_ATOMIC) | ADV_RIGHT_ATOMIC;
  }
  std::vector<os::Error> refusals;
  for (const auto& domain : domains.first(std::min(domains.size(), key.rails.size()))) {
    const bool atomics = card_may && domain == domains.front() && domain->has_atomics();
    const unsigned access = plain_access | (atomics ? memory::kRemoteAtomic : 0U);
    if (access == 0 || key.size == 0) {
      continue;
    }
    try {
      auto registration = memory::add_evicting(*domain, entry.memory.data(), key.size, access);
      key.rails.at(entry.registrations.size()) = {domain->id(), registration->remote_key};
      entry.registrations.push_back(std::move(registration));
      if (atomics) {
        key.rights ^= ADV_RIGHT_ATOMIC | ADV_RIGHT_CARD_ATOMIC;
      }
    } catch (const os::Error& error) {
      // Memory that cannot be written would crash this engine in place of the card.
      if (error.code() == ADV_ERR_INVALID_ARGUMENT && access != memory::kRemoteRead) {
        throw;
      }
      refusals.push_back(error);
    }
  }
  entry.rights = key.rights;
  entries_.emplace(key.id, std::move(entry));
  return refusals;
}

std::byte* Exposures::find(std::uint64_t id, Extent extent, std::uint32_t right) const noexcept {
  const auto found = entries_.find(id);
  if (found == entries_.end()) {
    return nullptr;
  }
  const Entry& entry = found->second;
  const bool inside =
      extent.offset <= entry.memory.size() && extent.size <= entry.memory.size() - extent.offset;
  return inside && (entry.rights & right) != 0 ? entry.memory.data() + extent.offset : nullptr;
}

}  // namespace adverb::protocol
