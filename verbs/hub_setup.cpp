// The control thread's part of a hub's life.
#include <unistd.h>

#include <bit>

#include "memory/room.hpp"
#include "verbs/errors.hpp"
#include "verbs/hub.hpp"
#include "verbs/link.hpp"

namespace adverb::verbs {
namespace {

// Prime, so that a packet in the wrong place shows.
constexpr std::size_t kPatternPeriod = 251;

const void* new_identity() {
  static std::atomic<std::uintptr_t> count = 0;
  return reinterpret_cast<const void*>(++count);
}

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
    // A removed device's completion queue cannot be destroyed, and then neither can its channel.
    if (api().destroy_comp_channel(old) != 0) {
      close(old->fd);
    }
  });
}

}  // namespace

Hub::Hub(std::shared_ptr<Devices> devices, std::shared_ptr<Device> device,
         std::shared_ptr<os::Poller> poller, const Sizes& sizes)
    : devices_(std::move(devices)),
      device_(std::move(device)),
      poller_(std::move(poller)),
      sizes_(sizes),
      identity_(new_identity()),
      pattern_(*device_, 1, IBV_ACCESS_REMOTE_READ),
      send_buffers_(*device_, sizes.send_buffers + 1, device_->read_target_flags()),
      channel_(open_channel(*device_)),
      store_(sizes.completions) {
  memory::with_room(0, [&] {
    cq_ = os::own(api().create_cq(device_->context(), static_cast<int>(sizes.completions), nullptr,
                                  channel_.get(), 0),
                  [](ibv_cq* old) { api().destroy_cq(old); });
    if (!cq_) {
      throw resource_error(device_->name(), "make a completion queue", errno);
    }
  });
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
  inherited_.buffers.reserve(sizes.send_buffers);
  // Mute until a link starts.
  poller_->add(doorbell_.descriptor(), 0);
  poller_->add(channel_->fd, EPOLLET);
  device_->subscribe(*this);
}

Hub::~Hub() {
  device_->unsubscribe(*this);
  poller_->remove(channel_->fd);
  poller_->remove(doorbell_.descriptor());
}

void Hub::on_fault(const Fault& fault) {
  const std::lock_guard turn(turnstile_);
  const bool fatal = fault.type == IBV_EVENT_DEVICE_FATAL || fault.queue == cq_.get() ||
                     (fault.queue != nullptr && fault.queue == shared_.srq());
  if (fatal || fault.port != 0) {
    for (const auto& [number, link] : links_) {
      if (fatal || link->is_cut_by(fault)) {
        link->fail(event_error(link->name_, fault.type));
      }
    }
  } else if (const auto found = links_.find(fault.qp_number); found != links_.end()) {
    if (fault.type == IBV_EVENT_QP_LAST_WQE_REACHED) {
      found->second->last_wqe_reached_ = true;
    } else {
      found->second->fail(event_error(found->second->name_, fault.type));
    }
  }
  if (fatal) {
    fail(event_error(device_->name(), fault.type));
  }
}

bool Hub::has_vacancy() {
  const std::lock_guard turn(turnstile_);
  return !failed_ && links_.size() < sizes_.links;
}

bool Hub::unused() {
  const std::lock_guard membership(membership_);
  const std::lock_guard turn(turnstile_);
  return polled_ == nullptr && members_ == 0 && (failed_ || !has_served_) && !reaping();
}

bool Hub::failed() {
  const std::lock_guard turn(turnstile_);
  return failed_;
}

ibv_srq* Hub::provide_floor() {
  const std::lock_guard turn(turnstile_);
  if (shared_.srq() != nullptr) {
    shared_.provide(*device_, sizes_, links_.size() + 1, links_.empty() && !reaping());
  }
  return shared_.srq();
}

void Hub::attach(Link& link) {
  const std::lock_guard turn(turnstile_);
  for (std::vector<Link*>* list : {&enlisted_, &attended_, &condemned_}) {
    list->reserve(std::bit_ceil(members_ + 1));
  }
  links_[link.number()] = &link;
  ++members_;
}

void Hub::detach(Link& link) {
  if (link.queue_pair_.get() != nullptr) {
    await_last_wqe(link);
    destroy_queue_pair(link);
  }
  const std::lock_guard turn(turnstile_);
  delist(link);
  std::erase(condemned_, &link);
  --members_;
  link.sends_.abandon(inherited_);
  if (inherited_.slots > 0) {
    alert();
  }
}

// A frame that was arriving when the QP halted holds a buffer of the SRQ, and its completion may
// come later. Destroying the QP before then would erase the completion, and so lose the buffer.
void Hub::await_last_wqe(Link& link) {
  if (link.queue_pair_.halt() && shared_.srq() != nullptr) {
    device_->await_last_wqe([&] {
      const std::lock_guard turn(turnstile_);
      return link.last_wqe_reached_;
    });
  }
}

void Hub::destroy_queue_pair(Link& link) {
  // Some devices erase the completions of a destroyed queue pair, and others still add some.
  std::unique_lock turn(turnstile_);
  discard_completions(link);
  turn.unlock();
  link.queue_pair_.destroy(reaper_);
  turn.lock();
  forget(link);
}

void Hub::evict_condemned() {
  const std::lock_guard membership(membership_);
  std::unique_lock turn(turnstile_);
  while (!condemned_.empty()) {
    Link& link = *condemned_.back();
    condemned_.pop_back();
    turn.unlock();
    if (link.queue_pair_.get() != nullptr) {
      await_last_wqe(link);
      destroy_queue_pair(link);
    }
    turn.lock();
    link.phase_ = Link::Phase::kEvicted;
    enlist(link);
  }
}

void Hub::evict_now(Link& link) {
  const std::lock_guard membership(membership_);
  if (link.queue_pair_.get() == nullptr) {
    return;
  }
  std::unique_lock turn(turnstile_);
  const Link::Phase phase = link.phase_;
  turn.unlock();
  destroy_queue_pair(link);
  turn.lock();
  link.phase_ = phase;
  enlist(link);
}

// The link's queue pair is gone, and another may get its number.
void Hub::forget(Link& link) {
  discard_completions(link);
  links_.erase(link.number());
  recent_ = nullptr;
}

void Hub::discard_completions(Link& link) {
  link.phase_ = Link::Phase::kStopped;
  for (CompletionStore::List pending = take_completions(link); !pending.empty();) {
    if (const ibv_wc completion = store_.pop(pending); Buffer::is_receive(completion)) {
      dispatch(link, completion);
    }
  }
  link.deliver_early();
  post_receives();
}

CompletionStore::List Hub::take_completions(Link& link) {
  read_backlog();
  delist(link);
  if (!enlisted_.empty()) {
    alert();
  }
  return std::move(link.backlog_);
}

}  // namespace adverb::verbs
