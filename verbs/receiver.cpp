#include "verbs/receiver.hpp"

#include <algorithm>

#include "memory/room.hpp"
#include "verbs/errors.hpp"

namespace adverb::verbs {

void Receiver::open_shared(const Device& device, const Sizes& sizes) {
  slabs_.emplace_back(device, sizes.pool, IBV_ACCESS_LOCAL_WRITE);
  make_srq(device, sizes);
}

void Receiver::open_private(const Device& device, ibv_qp* qp, std::uint32_t count) {
  qp_ = qp;
  fill(device, slabs_.emplace_back(device, count, IBV_ACCESS_LOCAL_WRITE));
}

// Soft-RoCE drops, with no completion, the buffer of a frame whose queue pair ends halfway through
// it. Such a buffer cannot be told from one that is still filling, so it is replaced, and is itself
// reused only once no queue pair is left.
void Receiver::provide(const Device& device, const Sizes& sizes, std::size_t links, bool unused) {
  std::size_t missing = latest_ - arrivals_;  // Those that a later one has overtaken.
  if (unused && missing > 0) {
    make_srq(device, sizes);
    missing = 0;
  }
  const std::size_t floors =
      std::min<std::size_t>(links + (missing + sizes.floor - 1) / sizes.floor, sizes.links);
  for (; floors_ < floors; ++floors_) {
    fill(device, slabs_.emplace_back(device, sizes.floor, IBV_ACCESS_LOCAL_WRITE));
  }
}

void Receiver::make_srq(const Device& device, const Sizes& sizes) {
  memory::with_room(0, [&] {
    ibv_srq_init_attr wanted{.attr = {.max_wr = sizes.shared_receives, .max_sge = 1}};
    ibv_srq* const made = api().create_srq(device.pd(), &wanted);
    if (made == nullptr) {
      throw resource_error(device.name(), "make a shared receive queue", errno);
    }
    srq_ = os::own(made, [](ibv_srq* old) { api().destroy_srq(old); });
  });
  turns_ = posted_ = latest_ = arrivals_ = 0;
  last_ = &first_;
  first_ = nullptr;
  for (Slab& slab : slabs_) {
    fill(device, slab);
  }
}

void Receiver::fill(const Device& device, Slab& slab) {
  for (Buffer& buffer : slab.buffers()) {
    recycle(buffer);
  }
  if (const int number = post()) {
    throw resource_error(device.name(), "post receives", number);
  }
}

int Receiver::post_chain() {
  posted_ = turns_;
  *std::exchange(last_, &first_) = nullptr;
  ibv_recv_wr* const first = std::exchange(first_, nullptr);
  ibv_recv_wr* rejected = nullptr;
  const int result =
      srq_ ? ibv_post_srq_recv(srq_.get(), first, &rejected) : ibv_post_recv(qp_, first, &rejected);
  return result == 0 ? 0 : errno_of(result);
}

}  // namespace adverb::verbs
