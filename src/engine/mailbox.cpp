#include "engine/mailbox.hpp"

namespace adverb::engine {

void Mailbox::post(Letter letter) {
  {
    const std::scoped_lock lock(mutex_);
    if (closed_) {
      return;
    }
    // Only the latest counts of an endpoint's new links, and of a listener's refusals, of which
    // strangers can cause any number.
    const auto same =
        std::holds_alternative<bootstrap::Established>(letter.news)
            ? letters_.size()
            : places_.try_emplace({letter.id, letter.news.index()}, letters_.size()).first->second;
    if (same < letters_.size()) {
      // The older one is destroyed outside the lock, since that is slow for a link.
      std::swap(letters_[same], letter);
    } else {
      letters_.push_back(std::move(letter));
    }
  }
  ring();
}

void Mailbox::post_released(Handle& handle) noexcept {
  handle.next_released = released_;
  while (!released_.compare_exchange_weak(handle.next_released, &handle)) {
  }
  ring();
}

std::vector<Mailbox::Letter> Mailbox::take_letters() {
  has_mail_ = false;
  const std::scoped_lock lock(mutex_);
  places_.clear();
  return std::exchange(letters_, {});
}

void Mailbox::close() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
}

}  // namespace adverb::engine
