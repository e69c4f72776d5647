#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "verbs/sizes.hpp"
#include "verbs/slab.hpp"

namespace adverb::verbs {

/// A receive queue and its buffers: a hub's shared one, or that of one queue pair.
class Receiver {
 public:
  /// Makes and fills a shared queue. This and the next two throw an os::Error.
  void open_shared(const Device& device, const Sizes& sizes);
  /// Fills the queue of `qp`, which must be destroyed first.
  void open_private(const Device& device, ibv_qp* qp, std::uint32_t count);
  /// Sees that the shared queue holds the pool and the floors of `links` links, one of them new.
  /// It is `unused` if no queue pair exists on it.
  void provide(const Device& device, const Sizes& sizes, std::size_t links, bool unused);

  /// The buffer has come back in a completion.
  void arrived(const Buffer& buffer) {
    latest_ = std::max(latest_, buffer.turn);
    ++arrivals_;
  }
  /// One more buffer may wait to be posted, if `slack` of them may.
  [[nodiscard]] bool may_wait(std::uint32_t slack) const { return turns_ - posted_ < slack; }
  /// Adds the buffer to the next `post`.
  void recycle(Buffer& buffer) {
    buffer.turn = ++turns_;
    *last_ = &buffer.receive;
    last_ = &buffer.receive.next;
  }
  /// Returns 0, or an errno value.
  [[nodiscard]] int post() { return first_ == nullptr ? 0 : post_chain(); }

  [[nodiscard]] ibv_srq* srq() const noexcept { return srq_.get(); }

 private:
  [[nodiscard]] int post_chain();
  void make_srq(const Device& device, const Sizes& sizes);
  void fill(const Device& device, Slab& slab);

  std::vector<Slab> slabs_;
  os::Handle<ibv_srq> srq_;
  ibv_qp* qp_ = nullptr;
  std::size_t floors_ = 0;
  ibv_recv_wr* first_ = nullptr;
  ibv_recv_wr** last_ = &first_;
  std::uint64_t turns_ = 0;
  std::uint64_t posted_ = 0;
  std::uint64_t latest_ = 0;  // The highest turn that has arrived.
  std::uint64_t arrivals_ = 0;
};

}  // namespace adverb::verbs
