#pragma once

#include <cstddef>
#include <vector>

#include "adverb/error.hpp"

namespace adverb::perf {

/// Operations in flight, oldest first. It calls the C API, so that a timed loop builds no strings.
/// Destroying it cancels them.
class Window {
 public:
  explicit Window(std::size_t depth) : slots_(depth) {}
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;
  ~Window() {
    for (const Slot& slot : slots_) {
      adv_request_destroy(slot.request);
    }
  }

  [[nodiscard]] bool empty() const { return used_ == 0; }
  [[nodiscard]] bool full() const { return used_ == slots_.size(); }

  /// Calls `function(arguments..., result, request)`. It must not be full. Throws an Error.
  template <class Function, class... Arguments>
  void post(Function function, Arguments... arguments) {
    Slot& slot = advance(newest_);
    ++used_;
    check(function(arguments..., &slot.result, &slot.request));
  }

  /// Waits for the oldest, whose result is valid until the next post. Throws an Error.
  const adv_result& take() {
    Slot& slot = advance(oldest_);
    --used_;
    if (slot.request != nullptr) {
      check(adv_request_wait(slot.request, -1, &slot.result));
      adv_request_destroy(slot.request);
      slot.request = nullptr;
    }
    return slot.result;
  }

 private:
  struct Slot {
    adv_request* request = nullptr;
    adv_result result = ADV_INIT(adv_result);
  };

  static void check(adv_status status) {
    if (status < 0) [[unlikely]] {
      throw Error(static_cast<Errc>(status), adv_last_error());
    }
  }

  Slot& advance(std::size_t& index) {
    Slot& slot = slots_[index];
    index = index + 1 == slots_.size() ? 0 : index + 1;
    return slot;
  }

  std::vector<Slot> slots_;
  std::size_t oldest_ = 0;
  std::size_t newest_ = 0;
  std::size_t used_ = 0;
};

}  // namespace adverb::perf
