#include "shm/hub.hpp"

#include <algorithm>
#include <utility>

#include "shm/handover.hpp"
#include "shm/reads.hpp"

namespace adverb::shm {

Hub::Hub(std::shared_ptr<os::Poller> engine)
    : engine_(std::move(engine)),
      summons_memory_(os::make_sealed_memory(sizeof(Summons))),
      summons_mapping_(summons_memory_.get(), sizeof(Summons)),
      summons_(*reinterpret_cast<Summons*>(summons_mapping_.data())),
      ready_(2) {
  events_.add(own_doorbell_.descriptor(), EPOLLIN);
  events_.add(timer_.descriptor(), EPOLLIN | EPOLLET);
  engine_->add(events_.descriptor());
}

Hub::~Hub() { engine_->remove(events_.descriptor()); }

void Hub::join(Member& member, const os::Descriptor& doorbell, const Process& peer) {
  attend(member);
  only_ = nullptr;
  // A doorbell, a socket and a pidfd each, and the hub's own doorbell and timer.
  ready_.resize(std::max(ready_.size(), 3 * ++members_ + 2));
  // Edge-triggered, so that taking an event clears it without reading a descriptor of the peer's.
  events_.add(doorbell.get(), EPOLLIN | EPOLLET, &member.rung_);
  events_.add(peer.socket().get(), EPOLLRDHUP | EPOLLET, &member.departed_);
  if (peer.pidfd()) {
    events_.add(peer.pidfd().get(), EPOLLIN | EPOLLET, &member.departed_);
  }
}

void Hub::leave(Member& member, const os::Descriptor& doorbell, const Process& peer) {
  for (const os::Descriptor* watched : {&doorbell, &peer.socket(), &peer.pidfd()}) {
    events_.remove(watched->get());
  }
  --members_;
  only_ = nullptr;
  if (member.is_linked()) {
    active_.erase(active_.iterator_to(member));
  }
}

void Hub::attend(Member& member) {
  member.busy_ = true;
  member.calm_at_ = Member::kRestless;
  if (!member.is_linked()) {
    active_.push_back(member);
  }
  wake_if_promised();
}

void Hub::wake_if_promised() {
  if (std::exchange(promised_, false)) {
    own_doorbell_.ring();
    rung_ = true;
  }
}

bool Hub::arm() {
  promised_ = false;
  if (std::exchange(rung_, false)) {
    own_doorbell_.reset();
  }
  take_events();
  for (Member& member : active_) {
    member.ask_for(Attention::kArmed);
  }
  full_fence();
  promised_ =
      std::none_of(active_.begin(), active_.end(), [](Member& one) { return one.has_work(); });
  if (promised_ && std::ranges::any_of(active_, &Member::awaits_helper)) {
    set_timer();
  }
  return promised_;
}

// One wake-up too many costs less than stopping the timer after each large message.
void Hub::set_timer() {
  const os::Deadline now = os::Clock::now();
  if (timer_due_ <= now) {
    timer_due_ = now + kClaimPatience;
    timer_.set(timer_due_);
  }
}

std::size_t Hub::serve() {
  if (polls_to_review_ == 0 || summons_.load(std::memory_order_relaxed) != 0) [[unlikely]] {
    review();
  }
  only_ = members_ == 1 && !active_.empty() ? &active_.front() : nullptr;
  std::size_t events = 0;
  for (auto next = active_.begin(); next != active_.end();) {
    if (Member& member = *next++; member.stirs()) {
      events += member.serve();
    }
  }
  return events;
}

void Hub::review() {
  if (polls_to_review_ == 0) {
    polls_to_review_ = 1 + (kVisitsPerReview / (active_.size() + 1));
    visits_ += polls_to_review_ * (active_.size() + 1);
  }
  if (visits_ >= kVisitsPerSweep) {
    visits_ = 0;
    park_quiet_members();
  }
  // A dead peer sets no summons, so the kernel is also asked once in each of its ticks.
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  const timespec before = std::exchange(reviewed_at_, now);
  const bool ticked = now.tv_nsec != before.tv_nsec || now.tv_sec != before.tv_sec;
  if (ticked || summons_.load(std::memory_order_relaxed) != 0) {
    // Peers ring before they set it, so whoever set it is among the events.
    summons_.exchange(0);
    take_events();
  }
}

void Hub::take_events() {
  for (const epoll_event& event : events_.ready(ready_)) {
    if (const auto* cause = static_cast<const Member::Cause*>(event.data.ptr)) {
      cause->member->peer_gone_ |= cause->departure;
      if (!cause->departure) {
        cause->member->on_rung();
      }
      // This event may be the one that a sleeping engine was promised.
      attend(*cause->member);
    } else {
      wake_if_promised();
    }
  }
}

void Hub::park_quiet_members() {
  for (auto next = active_.begin(); next != active_.end() && active_.size() > kNeverParked;) {
    const auto member = next++;
    if (!std::exchange(member->busy_, false) && !member->awaits_helper()) {
      member->ask_for(Attention::kParked);
      full_fence();
      if (!member->has_work()) {
        active_.erase(member);
      }
    }
  }
}

}  // namespace adverb::shm
