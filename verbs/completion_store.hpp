#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <vector>
//
#include <boost/intrusive/slist.hpp>

namespace adverb::verbs {

/// Room for the completions that were polled before their link could take them. It has an entry
/// for each request that can be outstanding, so emptying a CQ never allocates.
class CompletionStore {
 public:
  struct Entry : boost::intrusive::slist_base_hook<
                     boost::intrusive::link_mode<boost::intrusive::normal_link>> {
    ibv_wc completion{};
  };
  /// One link's completions, oldest first.
  using List = boost::intrusive::slist<Entry, boost::intrusive::cache_last<true>,
                                       boost::intrusive::constant_time_size<false>>;

  explicit CompletionStore(std::size_t capacity) { entries_.reserve(capacity); }

  /// False if the device has completed more than was posted.
  [[nodiscard]] bool push(List& list, const ibv_wc& completion) noexcept {
    if (free_.empty()) {
      if (entries_.size() == entries_.capacity()) {
        return false;
      }
      free_.push_front(entries_.emplace_back());
    }
    Entry& entry = free_.front();
    free_.pop_front();
    entry.completion = completion;
    list.push_back(entry);
    return true;
  }

  /// The next `push` cannot fail.
  [[nodiscard]] ibv_wc pop(List& list) noexcept {
    Entry& entry = list.front();
    list.pop_front();
    free_.push_front(entry);
    return entry.completion;
  }

 private:
  std::vector<Entry> entries_;
  List free_;
};

}  // namespace adverb::verbs
