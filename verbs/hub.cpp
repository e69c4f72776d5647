#include "verbs/hub.hpp"

#include <algorithm>
#include <array>

#include "verbs/errors.hpp"
#include "verbs/link.hpp"

namespace adverb::verbs {
namespace {

// Spreads the cost of a call, yet returns credits and buffers soon.
constexpr std::size_t kBatch = 32;
// Prime, so that a packet in the wrong place shows.
constexpr std::size_t kPatternPeriod = 251;

os::Handle<ibv_comp_channel> open_channel(const Device& device) {
  const auto lock = os::hold_fork();
  ibv_comp_channel* const channel = api().create_comp_channel(device.context());
  if (channel == nullptr) {
    throw resource_error(device.name(), "make a completion channel", errno);
  }
  os::adopt_event_descriptor(channel->fd);
  return os::own(channel, [](ibv_comp_channel* old) {
    const auto closing = os::hold_fork();
    os::set_closed_in_child(old->fd, false);
    api().destroy_comp_channel(old);
  });
}

}  // namespace

Hub::Hub(std::shared_ptr<Device> device, std::shared_ptr<os::Poller> poller, const Sizes& sizes)
    : device_(std::move(device)),
      poller_(std::move(poller)),
      sizes_(sizes),
      pattern_(*device_, 1, IBV_ACCESS_REMOTE_READ),
      send_buffers_(*device_, sizes.send_buffers + 1, device_->read_target_flags()),
      channel_(open_channel(*device_)) {
  cq_ = os::own(api().create_cq(device_->context(), static_cast<int>(sizes.completions), nullptr,
                                channel_.get(), 0),
                [](ibv_cq* old) { api().destroy_cq(old); });
  if (!cq_) {
    throw resource_error(device_->name(), "make a completion queue", errno);
  }
  if (sizes.shared_receives > 0) {
    shared_.open_shared(*device_, sizes);
  }
  for (std::size_t index = 0; index < kFrameBytes; ++index) {
    pattern_.data()[index] = static_cast<std::byte>(index % kPatternPeriod + 1);
  }
  pool_.slots = sizes.send_slots;
  for (Buffer& buffer : send_buffers_.buffers().first(sizes.send_buffers)) {
    pool_.buffers.push_back(&buffer);
  }
  // Mute until a link starts: before that, the engine would not clear a wake-up.
  poller_->add(doorbell_.descriptor(), 0);
  poller_->add(channel_->fd, EPOLLET);
  device_->subscribe(*this);
}

Hub::~Hub() {
  device_->unsubscribe(*this);
  poller_->remove(channel_->fd);
  poller_->remove(doorbell_.descriptor());
}

std::size_t Hub::poll() {
  const std::lock_guard turn(turnstile_);
  const bool alerted = alerted_.load(std::memory_order_relaxed);
  std::size_t events = alerted ? attend() : read_batch();
  if (events > 0 || alerted) {
    post_receives();
    if (!waiters_.empty()) {
      events += offer_room();
    }
  }
  return events;
}

std::size_t Hub::read_batch() {
  std::array<ibv_wc, kBatch> batch;
  const int count = ibv_poll_cq(cq_.get(), kBatch, batch.data());
  if (count < 0) [[unlikely]] {
    fail(event_error(device_->name(), IBV_EVENT_CQ_ERR));
    return 0;
  }
  for (int index = 0; index < count; ++index) {
    dispatch(batch[index]);
  }
  return count;
}

void Hub::dispatch(const ibv_wc& completion) {
  if (recent_ == nullptr || recent_->number() != completion.qp_num) {
    const auto found = links_.find(completion.qp_num);
    if (found == links_.end()) [[unlikely]] {
      return;  // A destroyed link has taken its completions with it, so the device is at fault.
    }
    recent_ = found->second;
  }
  Link& link = *recent_;
  if (!Buffer::is_receive(completion)) {
    link.on_sent(completion);
    return;
  }
  Buffer& buffer = Buffer::of(completion);
  shared_.arrived(buffer);
  if (link.on_received(completion)) {
    recycle(link, buffer);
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
    const os::Error error = os::system_error(device_->name() + ": cannot post receives", number);
    if (link != nullptr) {
      link->fail(error);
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
  std::size_t events = 0;
  const std::vector<Link*> links = std::exchange(enlisted_, {});
  for (Link* link : links) {
    events += link->catch_up();
  }
  read_backlog();
  for (const ibv_wc& completion : backlog_) {
    dispatch(completion);
  }
  events += backlog_.size();
  backlog_.clear();
  for (Link* link : links) {
    events += link->report();
  }
  return events;
}

// A link keeps its place in the line until it has sent something, or has let an offer pass.
std::size_t Hub::offer_room() {
  if (pool_.rooms > 0) {
    for (const auto& [number, link] : links_) {
      link->sends_.cancel();
    }
  }
  std::size_t offers = 0;
  for (auto next = waiters_.begin(); next != waiters_.end();) {
    offers += static_cast<Link&>(*next++).offer_room();
  }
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
    if (!backlog_.empty()) {
      alerted_ = true;
    }
  }
  return !alerted_;
}

// It ends because nothing is posted meanwhile.
void Hub::read_backlog() {
  std::array<ibv_wc, kBatch> batch;
  for (int count = kBatch; count == kBatch;) {
    count = ibv_poll_cq(cq_.get(), kBatch, batch.data());
    if (count < 0) {
      fail(event_error(device_->name(), IBV_EVENT_CQ_ERR));
    } else {
      backlog_.insert(backlog_.end(), batch.begin(), batch.begin() + count);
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
  if (std::find(enlisted_.begin(), enlisted_.end(), &link) == enlisted_.end()) {
    enlisted_.push_back(&link);
  }
  alert();
}

void Hub::begin_polling(std::vector<Hub*>& polled) {
  if (!std::exchange(polled_, true)) {
    polled.push_back(this);
    poller_->modify(doorbell_.descriptor(), EPOLLIN);
    poller_->modify(channel_->fd, EPOLLIN);
  }
}

void Hub::fail(const os::Error& error) {
  if (!std::exchange(failed_, true)) {
    poller_->remove(channel_->fd);  // That of a removed device is ready for ever.
    for (const auto& [number, link] : links_) {
      link->fail(error);
    }
  }
}

void Hub::on_fault(const Fault& fault) {
  const std::lock_guard turn(turnstile_);
  if (fault.type == IBV_EVENT_DEVICE_FATAL || fault.queue == cq_.get() ||
      (fault.queue != nullptr && fault.queue == shared_.srq())) {
    fail(event_error(device_->name(), fault.type));
  }
  for (const auto& [number, link] : links_) {
    if (number == fault.qp_number || link->port_ == fault.port) {
      link->fail(event_error(link->route().device, fault.type));
    }
  }
}

bool Hub::has_vacancy() {
  const std::lock_guard turn(turnstile_);
  return !failed_ && links_.size() < sizes_.links;
}

bool Hub::unused() {
  const std::lock_guard membership(membership_);
  const std::lock_guard turn(turnstile_);
  return !polled_ && links_.empty();
}

ibv_srq* Hub::provide_floor() {
  const std::lock_guard turn(turnstile_);
  if (shared_.srq() != nullptr) {
    shared_.provide(*device_, sizes_, links_.size() + 1);
  }
  return shared_.srq();
}

void Hub::attach(Link& link) {
  const std::lock_guard turn(turnstile_);
  links_[link.number()] = &link;
}

void Hub::detach(Link& link) {
  std::unique_lock turn(turnstile_, std::defer_lock);
  const bool evicted = link.queue_pair_.get() == nullptr;
  if (!evicted) {
    // Some devices erase the completions of a destroyed queue pair, and others still add some.
    std::ignore = link.queue_pair_.halt();
    turn.lock();
    discard_completions(link);
    turn.unlock();
    link.queue_pair_.destroy();
  }
  turn.lock();
  if (!evicted) {
    forget(link);
  }
  std::erase(enlisted_, &link);
  link.sends_.abandon(inherited_);
  if (inherited_.slots > 0) {
    alert();
  }
}

// The last resort for a queue pair that may still touch memory. It holds up the engine.
void Hub::evict(Link& link) {
  link.queue_pair_.destroy();
  forget(link);
}

// The link's queue pair is gone, and another may get its number.
void Hub::forget(Link& link) {
  discard_completions(link);
  links_.erase(link.number());
  recent_ = nullptr;
}

void Hub::discard_completions(Link& link) {
  link.phase_ = Link::Phase::kStopped;
  for (const ibv_wc& completion : take_completions(link)) {
    if (Buffer::is_receive(completion)) {
      dispatch(completion);
    }
  }
  link.deliver_early();
  post_receives();
}

std::vector<ibv_wc> Hub::take_completions(const Link& link) {
  read_backlog();
  const auto own =
      std::stable_partition(backlog_.begin(), backlog_.end(),
                            [&](const ibv_wc& entry) { return entry.qp_num != link.number(); });
  std::vector<ibv_wc> taken(own, backlog_.end());
  backlog_.erase(own, backlog_.end());
  if (!backlog_.empty()) {
    alert();
  }
  return taken;
}

}  // namespace adverb::verbs
