#include "memory/registration_cache.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

#include "memory/cache_table.hpp"

namespace adverb::memory {
namespace {

// The process's table. If it has none, `offer` becomes it.
std::shared_ptr<CacheTable> shared_table(const std::shared_ptr<CacheTable>& offer = nullptr) {
  struct Shared {
    std::weak_ptr<CacheTable> table;
    unsigned generation = 0;
  };
  // Never destroyed, and guarded by the one lock that a forked child is sure to find free.
  const auto lock = os::hold_fork();
  static auto* const kShared = new Shared;
  if (auto current = kShared->generation == os::fork_generation ? kShared->table.lock() : nullptr) {
    return current;
  }
  *kShared = {offer, os::fork_generation};
  return offer;
}

// The rest is for queues, regions, transfers under way and other libraries.
std::uint64_t automatic_budget() {
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  const auto memory = static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES)) * getpagesize();
  return std::min<std::uint64_t>(limit.rlim_cur, memory) / 3;
}

}  // namespace

RegistrationCache::~RegistrationCache() {
  if (table_) {
    table_->empty(this);
  }
}

void RegistrationCache::start() try {
  if (policy_.bytes == 0) {
    return;
  }
  if (policy_.check) {
    policy_.check();
  }
  auto table = shared_table();
  if (!table) {
    table = shared_table(std::make_shared<CacheTable>());
  }
  if (!policy_.bytes && table->misses_guards()) {
    throw os::Error(ADV_ERR_SYSTEM,
                    "this kernel does not report the pages that MADV_GUARD_INSTALL drops. If the "
                    "program puts no such guard inside a buffer, set ADVERB_REGISTRATION_CACHE to "
                    "a size.");
  }
  budget_ = policy_.bytes.value_or(automatic_budget());
  table_ = std::move(table);
} catch (const os::Error& error) {
  if (policy_.on_off) {
    policy_.on_off(error.message());
  }
}

Pin RegistrationCache::pin(Domain& domain, const void* data, std::size_t size, unsigned access,
                           std::uint64_t& registrations) {
  std::call_once(started_, [this] { start(); });
  const auto address = reinterpret_cast<std::uintptr_t>(data);
  const CacheTable::Key key{&domain, access, {address, address + size}};
  std::shared_ptr<CacheTable::Entry> entry;
  if (table_ && size <= budget_ && key.bytes.pages().size() <= budget_) {
    if (Pin kept = table_->find(key)) {
      return kept;
    }
    entry = table_->reserve(key, this, budget_, policy_.lifetime);
  }
  Pin made;
  try {
    made = add_evicting(domain, data, size, access);
  } catch (...) {
    if (entry) {
      table_->fill(*entry, nullptr);
    }
    throw;
  }
  if (entry) {
    table_->fill(*entry, made);
  }
  ++registrations;
  return made;
}

bool empty_caches() {
  const auto table = shared_table();
  if (table) {
    table->empty(nullptr);
  }
  return table != nullptr;
}

std::unique_ptr<Registration> add_evicting(Domain& domain, const void* data, std::size_t size,
                                           unsigned access) {
  try {
    return domain.add(data, size, access);
  } catch (const os::Error& error) {
    if (error.code() != ADV_ERR_NO_RESOURCES || !empty_caches()) {
      throw;
    }
  }
  return domain.add(data, size, access);
}

}  // namespace adverb::memory
