#include "engine/mailbox.hpp"

namespace adverb::engine {

void Mailbox::post(Letter letter) {
  {
    const std::scoped_lock lock(mutex_);
    if (closed_) {
      return;
    }
    // A listener reports only its latest refusal, and strangers can cause any number.
    const auto same = std::holds_alternative<os::Error>(letter.news)
                          ? errors_.try_emplace(letter.id, letters_.size()).first->second
                          : letters_.size();
    if (same < letters_.size()) {
      letters_[same] = std::move(letter);
    } else {
      letters_.push_back(std::move(letter));
    }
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
  errors_.clear();
  return std::exchange(letters_, {});
}

void Mailbox::close() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
}

}  // namespace adverb::engine
