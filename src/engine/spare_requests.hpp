#pragma once

#include <cstddef>
#include <utility>

#include "engine/request.hpp"
#include "memory/block_cache.hpp"

namespace adverb::engine {

/// Requests that have ended plainly, kept as they are: building one anew would cost more than the
/// rest of posting it.
class SpareRequests {
 public:
  [[nodiscard]] bool empty() const noexcept { return top_ == nullptr; }

  void push(Request& request) noexcept {
    request.next_released = std::exchange(top_, &request);
    ASAN_POISON_MEMORY_REGION(&request.key, sizeof(protocol::Operation));
  }
  [[nodiscard]] Request& pop() noexcept {
    auto& request = static_cast<Request&>(*top_);
    ASAN_UNPOISON_MEMORY_REGION(&request.key, sizeof(protocol::Operation));
    top_ = request.next_released;
    return request;
  }

 private:
  Handle* top_ = nullptr;
};

}  // namespace adverb::engine
