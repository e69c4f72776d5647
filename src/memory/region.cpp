#include "memory/region.hpp"

#include <algorithm>

#include "os/error.hpp"

namespace adverb::memory {
namespace {

std::uintptr_t distance(const void* from, const void* to) {
  return reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from);
}

}  // namespace

bool Region::contains(const void* data, std::size_t size) const noexcept {
  const std::uintptr_t offset = distance(data_, data);
  return offset <= size_ && size <= size_ - offset;
}

Pin Region::pin(Domain& domain, unsigned access) {
  const std::scoped_lock lock(mutex_);
  auto entry = std::ranges::find(entries_, &domain, &Entry::domain);
  if (entry == entries_.end()) {
    Entry made{&domain, kRemoteRead | kLocalWrite, nullptr};
    try {
      made.registration = add_evicting(domain, data_, size_, made.access);
    } catch (const os::Error& error) {
      if (error.code() != ADV_ERR_INVALID_ARGUMENT) {
        throw;
      }
      made.access = kRemoteRead;
      made.registration = add_evicting(domain, data_, size_, made.access);
    }
    entry = entries_.insert(entries_.end(), std::move(made));
  }
  if ((access & ~entry->access) != 0) {
    return nullptr;
  }
  return {shared_from_this(), entry->registration.get()};
}

void RegionTable::add(std::shared_ptr<Region> region) {
  const std::scoped_lock lock(mutex_);
  longest_ = std::max(longest_, region->size());
  const std::byte* const start = region->data();
  regions_.emplace(start, std::move(region));
}

void RegionTable::remove(const Region& region) noexcept {
  const std::scoped_lock lock(mutex_);
  const auto [first, last] = regions_.equal_range(region.data());
  regions_.erase(
      std::find_if(first, last, [&](const auto& entry) { return entry.second.get() == &region; }));
  if (regions_.empty()) {
    longest_ = 0;
  }
}

std::shared_ptr<Region> RegionTable::find(const void* data, std::size_t size) const {
  const std::scoped_lock lock(mutex_);
  auto entry =
      std::make_reverse_iterator(regions_.upper_bound(static_cast<const std::byte*>(data)));
  for (; entry != regions_.rend() && distance(entry->first, data) < longest_; ++entry) {
    if (entry->second->contains(data, size)) {
      return entry->second;
    }
  }
  return nullptr;
}

}  // namespace adverb::memory
