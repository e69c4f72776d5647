#include "memory/stager.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "os/error.hpp"

namespace adverb::memory {
namespace {

// One for the GPU and one for the processor.
constexpr std::size_t kLegs = 2;
// It stays in a core's cache, and a wait for it is over in some tens of microseconds.
constexpr std::size_t kLegBytes = Slot::kBytes / 4;

std::size_t offset_from(const std::byte* start, const std::byte* byte) {
  return reinterpret_cast<std::uintptr_t>(byte) - reinterpret_cast<std::uintptr_t>(start);
}

// Without one the driver copies from and to pageable memory, which is only slower.
std::shared_ptr<Slot> slot_if_any(Accelerator& accelerator, int device) try {
  return accelerator.host_slot(device);
} catch (const os::Error&) {
  return nullptr;
}

}  // namespace

void outlast(Fence* fence) noexcept {
  try {
    if (fence != nullptr) {
      fence->wait();
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): failed work has ended too.
  }
}

void Stager::read(int device, std::span<const std::byte> run, std::span<std::byte> to) {
  bytes_ += to.size();
  while (!to.empty()) {
    while (!legs_.empty() && offset_from(legs_.front().there, run.data()) >= legs_.front().size) {
      retire_first();
    }
    read_ahead(device, run);
    if (legs_.empty()) {
      accelerator_.copy(device, to.data(), run.data(), to.size())->wait();
      return;
    }
    Leg& leg = legs_.front();
    if (leg.copy) {
      std::exchange(leg.copy, nullptr)->wait();
    }
    const std::size_t offset = offset_from(leg.there, run.data());
    const std::size_t size = std::min(to.size(), leg.size - offset);
    std::memcpy(to.data(), leg.slot->data + offset, size);
    if (offset + size == leg.size) {
      legs_.pop_front();
    }
    to = to.subspan(size);
    run = run.subspan(size);
  }
}

void Stager::read_ahead(int device, std::span<const std::byte> run) {
  while (legs_.size() < kLegs) {
    const std::size_t done =
        legs_.empty() ? 0 : offset_from(run.data(), legs_.back().there + legs_.back().size);
    auto slot = done < run.size() ? slot_if_any(accelerator_, device) : nullptr;
    if (!slot) {
      return;
    }
    Leg& leg = legs_.emplace_back(Leg{std::move(slot), device, const_cast<std::byte*>(&run[done])});
    const std::size_t size = std::min(kLegBytes, run.size() - done);
    leg.copy = accelerator_.copy(device, leg.slot->data, leg.there, size);
    leg.size = size;
  }
}

void Stager::write(int device, std::byte* to, std::span<const std::byte> from) {
  bytes_ += from.size();
  while (!from.empty()) {
    if (legs_.empty() || legs_.back().copy || legs_.back().device != device ||
        legs_.back().there + legs_.back().size != to) {
      start_write();
      if (legs_.size() == kLegs) {
        retire_first();
      }
      auto slot = slot_if_any(accelerator_, device);
      if (!slot) {
        accelerator_.copy(device, to, from.data(), from.size())->wait();
        return;
      }
      legs_.push_back({std::move(slot), device, to});
    }
    Leg& leg = legs_.back();
    const std::size_t size = std::min(from.size(), kLegBytes - leg.size);
    std::memcpy(leg.slot->data + leg.size, from.data(), size);
    leg.size += size;
    if (leg.size == kLegBytes) {
      start_write();
    }
    to += size;
    from = from.subspan(size);
  }
}

void Stager::start_write() {
  if (!legs_.empty() && !legs_.back().copy) {
    Leg& leg = legs_.back();
    leg.copy = accelerator_.copy(leg.device, leg.there, leg.slot->data, leg.size);
  }
}

void Stager::retire_first() {
  const Leg leg = std::move(legs_.front());
  legs_.pop_front();
  if (leg.copy) {
    leg.copy->wait();
  }
}

void Stager::expect_card(int device) {
  if (accelerator_.needs_flush(device) &&
      std::ranges::find(unflushed_, device) == unflushed_.end()) {
    unflushed_.push_back(device);
  }
}

void Stager::finish() {
  for (; !unflushed_.empty(); unflushed_.pop_back()) {
    accelerator_.flush(unflushed_.back());
  }
  start_write();
  while (!legs_.empty()) {
    retire_first();
  }
}

void Stager::quit() noexcept {
  for (; !legs_.empty(); legs_.pop_front()) {
    outlast(legs_.front().copy.get());
  }
}

}  // namespace adverb::memory
