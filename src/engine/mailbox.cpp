#include "engine/mailbox.hpp"

namespace adverb::engine {

void Mailbox::post(Letter letter) {
  {
    const std::scoped_lock lock(mutex_);
    if (closed_) {
      return;
    }
    letters_.push_back(std::move(letter));
  }
  has_mail_ = true;
  doorbell_.ring();
}

void Mailbox::post_released(Handle& handle) noexcept {
  handle.next_released = released_;
  while (!released_.compare_exchange_weak(handle.next_released, &handle)) {
  }
  has_mail_ = true;
  doorbell_.ring();
}

std::vector<Mailbox::Letter> Mailbox::take_letters() {
  has_mail_ = false;
  const std::scoped_lock lock(mutex_);
  return std::exchange(letters_, {});
}

void Mailbox::close() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
}

}  // namespace adverb::engine
