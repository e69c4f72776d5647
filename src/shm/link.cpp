#include "shm/link.hpp"

#include <cstring>
#include <new>
#include <thread>
#include <utility>

#include "link/failure.hpp"
#include "shm/handover.hpp"

namespace adverb::shm {
namespace {

// The ring itself pushes back, so credits only bound how many frames one poll can find.
constexpr std::uint32_t kPoolFrames = 1024;
// A ring of full frames, or a long burst of small ones; then the other links have their turn.
constexpr std::size_t kFramesPerPoll = 64;
// From here the direct copy pays for its round trip and its system calls.
constexpr std::size_t kDirectFrom = std::size_t{64} << 10;
// Without it, waiting for the receive only saves copying an unmatched message aside.
constexpr std::size_t kAnnounceFrom = kRingBytes;
// A smaller read is over before a sleeping peer is up.
constexpr std::size_t kWakeHelperFrom = std::size_t{512} << 10;
// A fraction of the time that copying a chunk takes.
constexpr std::chrono::microseconds kFenceNap{50};

constexpr const char* kPeerLeft = "the peer has closed the link or died";
constexpr const char* kCorrupt =
    "the shared memory is corrupt. Look for a stray write in either process.";

}  // namespace

Link::Link(std::shared_ptr<Hub> hub, Parts parts)
    : Member(*reinterpret_cast<Lane*>(parts.peer_lane.data())),
      hub_(std::move(hub)),
      parts_(std::move(parts)),
      own_(*reinterpret_cast<Lane*>(parts_.own_lane.data())) {
  traits_ = {.frame_bytes = kFrameBytes,
             .floor = link::kMinFloor,
             .pool_frames = kPoolFrames,
             .pool = hub_.get(),
             .most_lent = kPoolFrames / 4,
             .shares = parts_.peer.is_same_user()};
}

void Link::greet(std::uint64_t token) {
  std::memcpy(writer_.room(), &token, sizeof token);
  writer_.commit(sizeof token);
}

bool Link::take_greeting(std::uint64_t token) {
  std::uint32_t length = 0;
  const bool good = reader_.peek(length) && length == sizeof token &&
                    std::memcmp(reader_.payload(), &token, sizeof token) == 0;
  std::ignore = reader_.pop(sizeof token);
  return good;
}

void Link::choose_route(const std::string& obstacle) {
  if (obstacle.empty()) {
    helper_.enable();
    traits_.max_transfer = kMaxTransfer;
    traits_.rendezvous_from = kDirectFrom;
    route_ = {"shm", "shm (direct copy)", ""};
  } else {
    traits_.rendezvous_from = kAnnounceFrom;
    route_ = {"shm", "shm (through the ring)", "large messages are copied twice: " + obstacle};
  }
}

void Link::start(link::Sink& sink) {
  sink_ = &sink;
  try {
    hub_->join(*this, parts_.own_doorbell, parts_.peer);
  } catch (const os::Error& error) {
    fail(error.code(), error.what());
  } catch (const std::bad_alloc&) {
    fail(ADV_ERR_NO_RESOURCES, "out of memory.");
  }
}

std::byte* Link::reserve(std::size_t bytes) {
  return writer_.has_room(bytes) ? writer_.room() : reserve_when_short(bytes);
}

[[gnu::noinline]] std::byte* Link::reserve_when_short(std::size_t bytes) {
  if (find_room(bytes)) {
    return writer_.room();
  }
  if (std::exchange(wanted_room_, std::max<std::size_t>(bytes, 1)) == 0) {
    own_.wants_room.store(1, std::memory_order_relaxed);
    calm_at_ = kRestless;
    notify_peer();
  }
  // The peer may have made room just before it could see the wish.
  return find_room(bytes) ? writer_.room() : nullptr;
}

bool Link::find_room(std::size_t bytes) {
  if (!writer_.refresh()) {
    fail(ADV_ERR_PROTOCOL, kCorrupt);
  }
  return writer_.has_room(bytes);
}

void Link::commit(std::size_t bytes) {
  unannounced_ = true;
  writer_.commit(bytes);
  takes_short_ = writer_.has_two_lines();
}

bool Link::post(const link::Transfer& transfer) {
  if (state_ != State::kRunning || fenced_ || reads_.full()) {
    post_denied_ = true;
    return false;
  }
  reads_.post(transfer);
  give_notice();
  unannounced_ |= transfer.size >= kWakeHelperFrom;
  hub_->attend(*this);
  return true;
}

bool Link::flush() {
  if (std::exchange(unannounced_, false)) {
    notify_peer();
  }
  return true;
}

adv_status Link::send_short(std::uint64_t first, std::uint64_t second, std::uint64_t third,
                            const void* body, std::size_t size) noexcept {
  static_assert(kHeaderBytes + kWordsBytes + link::kShortBody <= kLine);
  writer_.write_line(kWordsBytes + size,
                     [&](std::byte* frame) { build(frame, first, second, third, body, size); });
  if (!writer_.has_two_lines()) [[unlikely]] {
    takes_short_ = false;
  }
  notify_peer();
  return ADV_OK;
}

// The handshake has shown who is on the socket, so these need no token.
bool Link::pass(const os::Descriptor& item) try {
  send_descriptor(parts_.peer.socket(), 0, item);
  return true;
} catch (const std::exception&) {
  return false;
}

os::Descriptor Link::take_passed() try {
  return receive_descriptor(parts_.peer.socket(), 0);
} catch (const std::exception&) {
  return {};
}

bool Link::peer_stays() {
  full_fence();
  return !peer_left() && !parts_.peer.gone();
}

void Link::give_notice() {
  own_.notices.store(own_.notices.load(std::memory_order_relaxed) + 1, std::memory_order_release);
}

void Link::notify_peer() {
  full_fence();
  if (peers_.attention.load(std::memory_order_relaxed) != Attention::kPolling) [[unlikely]] {
    ring_peer();
  }
}

[[gnu::noinline]] void Link::ring_peer() {
  const Attention attention = peers_.attention.exchange(Attention::kPolling);
  parts_.peer_doorbell.ring();
  if (attention == Attention::kParked) {
    reinterpret_cast<Summons*>(parts_.peer_summons.data())->store(1, std::memory_order_release);
  }
}

void Link::on_rung() {
  if (drains_doorbell_) {
    Doorbell::drain(parts_.own_doorbell);
  }
}

void Link::fence() noexcept {
  fenced_ = true;
  while (!claims_released()) {
    std::this_thread::sleep_for(kFenceNap);
  }
  if (state_ == State::kStopping && is_linked()) {
    hub_->attend(*this);
  }
}

bool Link::stop() {
  state_ = State::kStopping;
  calm_at_ = kRestless;
  own_.stopped.store(1, std::memory_order_release);
  give_notice();
  // Its fence also keeps the caller's next writes, to memory that the peer is reading, behind.
  notify_peer();
  if (!claims_released()) {
    hub_->attend(*this);
    return false;
  }
  hub_->leave(*this, parts_.own_doorbell, parts_.peer);
  return true;
}

bool Link::claims_released() { return reads_.withdraw() || parts_.peer.gone(); }

void Link::ask_for(Attention attention) {
  own_.attention.store(attention, std::memory_order_relaxed);
}

bool Link::has_work() {
  if (state_ != State::kRunning) {
    return state_ == State::kStopping ? claims_released() : state_ == State::kFailing;
  }
  std::uint32_t length = 0;
  return reader_.peek(length) || peer_left() || reads_.has_work() || helper_.has_work() ||
         (wanted_room_ != 0 && find_room(wanted_room_)) || state_ != State::kRunning;
}

std::size_t Link::deliver_frames() {
  std::size_t count = 0;
  for (std::uint32_t length = 0; count < kFramesPerPoll && reader_.peek(length); ++count) {
    if (std::exchange(sink_->sated, false) && count != 0 && state_ == State::kRunning) {
      break;
    }
    if (!RingReader::fits(length)) [[unlikely]] {
      fail(ADV_ERR_PROTOCOL, kCorrupt);
      break;
    }
    busy_ = true;
    sink_->on_frame({reader_.payload(), length}, 0);
    if (reader_.pop(length)) [[unlikely]] {
      notify_peer();
    }
  }
  return count;
}

std::size_t Link::serve() {
  if (state_ != State::kRunning) [[unlikely]] {
    return wind_down();
  }
  const std::size_t frames = deliver_frames();
  const std::uint32_t notices = peers_.notices.load(std::memory_order_acquire);
  if (has_chores() || state_ != State::kRunning) {
    calm_at_ = kRestless;
    return frames + do_chores();
  }
  calm_at_ = notices;
  return frames;
}

[[gnu::noinline]] std::size_t Link::do_chores() {
  if (peer_left()) {
    fail(ADV_ERR_PEER_LOST, kPeerLeft);
  }
  std::size_t events = state_ == State::kRunning ? advance_reads() : 0;
  if (state_ != State::kRunning) {
    return events + wind_down();
  }
  // While both sides have reads, each does its own, so that the data lands in the reader's cache.
  if (helper_.has_work() && !reads_.has_work() && helper_.copy_chunk()) {
    notify_peer();
    ++events;
  }
  bool ready = post_denied_ && !fenced_ && !reads_.full();
  post_denied_ &= !ready;
  if (wanted_room_ != 0 && find_room(wanted_room_)) {
    wanted_room_ = 0;
    own_.wants_room.store(0, std::memory_order_relaxed);
    ready = true;
  }
  if (ready) {
    sink_->on_ready();
    ++events;
  }
  busy_ |= events != 0;
  return events;
}

std::size_t Link::advance_reads() {
  int error = 0;
  std::size_t events = reads_.copy_chunk(error) ? 1 : 0;
  for (void* cookie = nullptr; error == 0 && reads_.take_finished(cookie); ++events) {
    // The copy's loads come first: a peer that has not stopped by now had changed nothing.
    full_fence();
    if (peer_left()) {
      error = ESRCH;
    } else {
      sink_->on_transfer(cookie, false);
    }
  }
  if (error != 0) {
    fail_read(error);
  } else if (events == 0 && awaits_helper() && reads_.reclaim()) {
    ++events;
  }
  return events;
}

[[gnu::noinline]] std::size_t Link::wind_down() {
  if (state_ == State::kFailing) {
    const std::size_t frames = deliver_frames();
    if (frames < kFramesPerPoll) {
      state_ = State::kFailed;
      sink_->on_failure(*error_);
    }
    return frames + 1;
  }
  if (state_ == State::kStopping && claims_released()) {
    hub_->leave(*this, parts_.own_doorbell, parts_.peer);
    sink_->on_stopped();
    return 1;
  }
  return 0;
}

void Link::fail_read(int number) {
  if (number == ESRCH || peer_left()) {
    fail(ADV_ERR_PEER_LOST, kPeerLeft);
  } else if (number == EPROTO) {
    fail(ADV_ERR_PROTOCOL, kCorrupt);
  } else if (number == EFAULT) {
    fail(ADV_ERR_INVALID_ARGUMENT,
         "cannot copy a large message: the sender's buffer is not readable, or the receiver's is "
         "not writable. Keep both mapped until their requests end; for memory of a device, set "
         "ADVERB_CROSS_MEMORY=off.");
  } else {
    fail(ADV_ERR_SYSTEM, [&] { return "cannot copy a large message: " + explain_denial(number); });
  }
}

void Link::fail(adv_status code, const char* cause) noexcept {
  fail(code, [cause] { return std::string(cause); });
}

template <std::invocable Describe>
void Link::fail(adv_status code, Describe describe) noexcept {
  if (state_ == State::kRunning) {
    state_ = State::kFailing;
    error_ = link::make_failure(code, [&] { return "shm: " + describe(); });
    reads_.withdraw();
    hub_->attend(*this);
  }
}

}  // namespace adverb::shm
