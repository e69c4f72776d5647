// The engine's part of a hub's life.
#include "verbs/hub.hpp"

#include <array>

#include "verbs/errors.hpp"
#include "verbs/link.hpp"

namespace adverb::verbs {
namespace {

// Spreads the cost of a call, yet returns credits and buffers soon.
constexpr std::size_t kBatch = 32;
// The waiting links that one poll looks at: more than a batch's buffers can serve.
constexpr std::size_t kOffers = 64;

}  // namespace

// The short cut is for nothing, or for one frame from the peer that was heard last.
std::size_t Hub::serve() {
  const std::lock_guard turn(turnstile_);
  if (alerted_.load(std::memory_order_relaxed) || sweeping_) [[unlikely]] {
    return serve_fully();
  }
  std::array<ibv_wc, kBatch> batch;
  const int count = ibv_poll_cq(cq_.get(), kBatch, batch.data());
  if (count == 0) {
    return 0;
  }
  const ibv_wc& first = batch.front();
  if (count != 1 || recent_ == nullptr || !recent_->is_good_frame(first) ||
      !shared_.may_wait(sizes_.slack)) [[unlikely]] {
    return follow_up(take_batch(batch.data(), count));
  }
  Buffer& buffer = Buffer::of(first);
  shared_.arrived(buffer);
  shared_.recycle(buffer);
  recent_->sink_->on_frame({buffer.data(), first.byte_len}, 0);
  return 1;
}

[[gnu::noinline]] std::size_t Hub::serve_fully() {
  if (alerted_.load(std::memory_order_relaxed)) {
    return follow_up(attend());
  }
  std::array<ibv_wc, kBatch> batch;
  const int count = ibv_poll_cq(cq_.get(), kBatch, batch.data());
  return count == 0 ? offer_room() : follow_up(take_batch(batch.data(), count));
}

[[gnu::noinline]] std::size_t Hub::take_batch(const ibv_wc* batch, int count) {
  if (count < 0) [[unlikely]] {
    fail(event_error(device_->name(), IBV_EVENT_CQ_ERR));
    return 0;
  }
  for (const ibv_wc& completion : std::span(batch, count)) {
    if (Link* const link = admit(completion)) [[likely]] {
      dispatch(*link, completion);
    }
  }
  return count;
}

[[gnu::noinline]] std::size_t Hub::follow_up(std::size_t events) {
  post_receives();
  if (contended_) {
    sweeping_ = sweep_due_ = true;
  }
  return sweeping_ ? events + offer_room() : events;
}

// Each completion passes here or through the short cut once, in the queue's order. Returns whose it
// is.
Link* Hub::admit(const ibv_wc& completion) {
  if (recent_ == nullptr || recent_->number() != completion.qp_num) {
    const auto found = links_.find(completion.qp_num);
    if (found == links_.end()) [[unlikely]] {
      return nullptr;  // A destroyed link took its completions with it: the device is at fault.
    }
    recent_ = found->second;
  }
  if (Buffer::is_receive(completion)) {
    shared_.arrived(Buffer::of(completion));
  }
  return recent_;
}

void Hub::dispatch(Link& link, const ibv_wc& completion) {
  if (!Buffer::is_receive(completion)) {
    link.on_sent(completion);
  } else if (link.on_received(completion)) {
    recycle(link, Buffer::of(completion));
  }
}

void Hub::recycle(Link& link, Buffer& buffer) {
  if (shared_.srq() != nullptr) {
    shared_.recycle(buffer);
  } else if (link.receiving()) {
    if (recycling_ != &link) {
      post_receives();
      recycling_ = &link;
    }
    link.receiver_.recycle(buffer);
  }
}

void Hub::post_receives() {
  Link* const link = std::exchange(recycling_, nullptr);
  if (const int number = (link != nullptr ? link->receiver_ : shared_).post()) [[unlikely]] {
    os::Error error = post_error(device_->name(), "receives", number);
    if (link != nullptr) {
      link->fail(std::move(error));
    } else {
      fail(error);
    }
  }
}

// A link reports only after the queue has been emptied, so that no frame that arrived is left.
std::size_t Hub::attend() {
  alerted_ = false;
  pool_.slots += std::exchange(inherited_.slots, 0);
  while (!inherited_.buffers.empty()) {
    pool_.buffers.push_back(inherited_.take());
  }
  for (Link* link : enlisted_) {
    link->halt_if_failed();
  }
  read_backlog();
  attended_.swap(enlisted_);
  for (Link* link : attended_) {
    link->enlisted_at_.reset();
  }
  std::size_t events = 0;
  for (Link* link : attended_) {
    events += link->catch_up();
    events += link->report();
  }
  attended_.clear();
  if (running_ == 0) {
    end_polling();
  }
  return events;
}

// A link keeps its place in the line until it has sent something, or has let an offer pass. A long
// line is swept over several polls.
std::size_t Hub::offer_room() {
  while (pool_.rooms != nullptr) {
    pool_.rooms->cancel();
  }
  if (unswept_.empty() && std::exchange(sweep_due_, false)) {
    unswept_.splice(unswept_.end(), swept_);
    unswept_.splice(unswept_.end(), waiters_);
  }
  std::size_t offers = 0;
  for (std::size_t count = 0; count < kOffers && !unswept_.empty(); ++count) {
    swept_.splice(swept_.end(), unswept_, unswept_.begin());
    offers += static_cast<Link&>(swept_.back()).offer_room();
  }
  sweeping_ = sweep_due_ || !unswept_.empty();
  contended_ = !swept_.empty() || !unswept_.empty() || !waiters_.empty();
  return offers;
}

bool Hub::arm() {
  const std::lock_guard turn(turnstile_);
  if (rung_.exchange(false)) {
    doorbell_.reset();
  }
  ibv_cq* source = nullptr;
  void* context = nullptr;
  if (armed_ && api().get_cq_event(channel_.get(), &source, &context) == 0) {
    api().ack_cq_events(source, 1);
    armed_ = false;
  }
  if (!armed_ && !failed_) {
    armed_ = ibv_req_notify_cq(cq_.get(), 0) == 0;
    if (!armed_) {
      fail(event_error(device_->name(), IBV_EVENT_CQ_ERR));
    }
    // What came before the request raises no event.
    read_backlog();
    if (!enlisted_.empty()) {
      alerted_ = true;
    }
  }
  return !alerted_ && !sweeping_;
}

// It ends because nothing is posted meanwhile. The caller sees that the listed links are attended.
void Hub::read_backlog() {
  std::array<ibv_wc, kBatch> batch;
  for (int count = kBatch; count == kBatch;) {
    count = ibv_poll_cq(cq_.get(), kBatch, batch.data());
    if (count < 0) {
      fail(event_error(device_->name(), IBV_EVENT_CQ_ERR));
    }
    for (int index = 0; index < count; ++index) {
      Link* const link = admit(batch[index]);
      if (link != nullptr && store_.push(link->backlog_, batch[index])) {
        add_to_list(*link);
      } else if (link != nullptr) {
        fail(event_error(device_->name(), IBV_EVENT_CQ_ERR));
      }
    }
  }
}

void Hub::alert() {
  alerted_ = true;
  if (!rung_.exchange(true)) {
    doorbell_.ring();
  }
}

void Hub::enlist(Link& link) {
  add_to_list(link);
  alert();
}

void Hub::add_to_list(Link& link) {
  if (!link.enlisted_at_) {
    link.enlisted_at_ = enlisted_.size();
    enlisted_.push_back(&link);
  }
}

void Hub::delist(Link& link) {
  if (const auto index = link.enlisted_at_) {
    enlisted_[*index] = enlisted_.back();
    enlisted_[*index]->enlisted_at_ = index;
    enlisted_.pop_back();
    link.enlisted_at_.reset();
  }
}

void Hub::begin_polling(std::vector<Hub*>& polled) {
  ++running_;
  has_served_ = true;
  if (std::exchange(polled_, &polled) == nullptr) {
    polled.push_back(this);
    poller_->modify(doorbell_.descriptor(), EPOLLIN);
    poller_->modify(channel_->fd, EPOLLIN);
  }
}

// Mute until a link starts: meanwhile, the engine would not clear a wake-up.
void Hub::end_polling() {
  std::erase(*std::exchange(polled_, nullptr), this);
  poller_->modify(doorbell_.descriptor(), 0);
  poller_->modify(channel_->fd, EPOLLET);
}

// The last resort for a queue pair that may still touch memory is to destroy it. That can take
// long, so the control thread does it if there still is one. Returns whether it is gone.
bool Hub::condemn(Link& link) {
  bool posted = false;
  try {
    posted = devices_->post([weak = weak_from_this()] {
      if (const std::shared_ptr<Hub> hub = weak.lock()) {
        hub->evict_condemned();
      }
    });
  } catch (const std::bad_alloc&) {
    // The engine's thread can destroy the queue pair too.
  }
  if (posted) {
    condemned_.push_back(&link);
  } else {
    link.queue_pair_.destroy(reaper_);
    forget(link);
  }
  return !posted;
}

void Hub::fail(const os::Error& error) {
  if (!std::exchange(failed_, true)) {
    poller_->remove(channel_->fd);  // That of a removed device is ready for ever.
    for (const auto& [number, link] : links_) {
      link->fail(describe([&] { return error; }));
    }
  }
}

}  // namespace adverb::verbs
