#include "bootstrap/tether.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "bootstrap/registry.hpp"
#include "bootstrap/socket.hpp"
#include "os/text.hpp"

namespace adverb::bootstrap {
namespace {

using namespace std::chrono_literals;

// The peer drops the old link as soon as it has ended a probe, so a failure may be the first sign
// of success.
constexpr os::Duration kProbeGrace = 250ms;
// The head start of a knock on the control socket, which usually makes dialling needless.
constexpr os::Duration kKnockDelay = 50ms;
// Enough for a redial, and short enough to report a killed peer within a second.
constexpr os::Duration kRedialGrace = 400ms;

}  // namespace

void Ticket::write(link::Message& message) const {
  message.put(token);
  message.put(door.port);
  message.put_text(join_ips(door.ips));
}

Ticket Ticket::read(link::Message& message) {
  Ticket ticket{.token = message.get<Token>()};
  ticket.door.port = message.get<std::uint16_t>();
  std::optional<Addresses> ips = split_ips(message.get_text());
  if (!ips) {
    throw os::Error(ADV_ERR_PROTOCOL, "the peer's list of addresses is malformed.");
  }
  if (ticket.door.port != 0) {
    ticket.door.ips = std::move(*ips);
  }
  return ticket;
}

Tether::Tether(boost::asio::io_context& io, Registry& registry,
               std::shared_ptr<const Profile> profile, const link::Meeting& meeting, Identity peer)
    : io_(io),
      registry_(registry),
      profile_(std::move(profile)),
      active_(meeting.active),
      peer_(peer),
      first_remote_(reinterpret_cast<const sockaddr*>(&meeting.remote)),
      token_(Token::random()),
      confirmed_(active_) {}

// A step that was cut short could leave the control connection unwatched.
template <class Work>
void Tether::guarded(Work work) noexcept {
  try {
    work();
  } catch (const std::exception&) {
    end_with(current_error());
  }
}

Tether::~Tether() { registry_.leave(*this, *profile_); }

Ticket Tether::enrol(const os::SocketAddress& local) {
  return {.token = token_, .door = registry_.enter(io_, *this, profile_, local)};
}

void Tether::start(Ticket theirs, Wire control, const Relinked& made,
                   const os::SocketAddress& stream_remote) {
  theirs_ = std::move(theirs);
  stream_remote_ = stream_remote;
  hold(std::move(control), *made.link, made.candidate);
  read_control();
}

Awaitable<void> Tether::await_confirmation(Task& task) {
  // The pointer owns nothing, and tells only whether this coroutine still lives.
  const std::shared_ptr<Task> waiter(&task, [](Task* /*unowned*/) {});
  first_handshake_ = waiter;
  while (!confirmed_) {
    if (ended_) {
      throw os::Error(ADV_ERR_UNREACHABLE, "the peer gave up at the end of the handshake.");
    }
    const pollfd nothing{.fd = -1};
    co_await task.wait(nothing, os::kNever);
  }
}

void Tether::on_confirmed() {
  confirmed_ = true;
  if (const auto waiter = first_handshake_.lock()) {
    waiter->wake();
  }
}

void Tether::hold(Wire control, const link::Link& link, std::size_t candidate) {
  control_.emplace(std::move(control));
  control_remote_ = os::SocketAddress::remote_end(control_->descriptor());
  reset_on_close(control_->descriptor(), false);
  // The other half is for redialling.
  keep_alive(control_->descriptor(), profile_->timeout / 2);
  grade_ = {.candidate = candidate, .rails = 1 + link.rails().size()};
  if (generation_ == 0 || best_.worse_than(grade_)) {
    best_ = grade_;
  }
  pace_.on_link(os::Clock::now(), candidate);
  due_ = os::deadline_after(pace_.hold_down());
}

void Tether::adopt(Relinked made, Wire control) {
  if (ended_) {
    return;
  }
  watch_.reset();
  if (control_) {
    // A proxy may turn the reset into an end-of-file, which alone would mean death.
    control_->send(Kind::kMoved, {});
    reset_on_close(control_->descriptor(), true);
  }
  generation_ = made.generation;
  outage_.reset();
  failure_.clear();
  refusals_.clear();
  obstacle_.clear();
  hung_up_.clear();
  probing_ = false;
  visitor_.reset();
  if (task_) {
    task_->cancel();
  }
  guarded([&] {
    hold(std::move(control), *made.link, made.candidate);
    if (news_) {
      news_(std::move(made));
    } else {
      unheard_link_ = std::move(made);
    }
    read_control();
  });
}

void Tether::watch(std::function<void(Outcome)> news) {
  news_ = std::move(news);
  if (unheard_link_) {
    news_(*std::exchange(unheard_link_, std::nullopt));
  }
  if (unheard_error_) {
    news_(*unheard_error_);
  }
}

void Tether::link_failed(std::uint64_t generation, const os::Error& why) {
  if (ended_ || generation != generation_ || outage_) {
    return;
  }
  guarded([&] {
    begin_outage(why.message()).stalled = why.code() == link::kStalled;
    if (!active_ && control_) {
      control_->send(Kind::kKnock, call_body(generation_));
      due_ = os::deadline_after(kKnockDelay);
    }
    stir();
  });
}

// A later generation is of a handshake that only the peer has ended.
void Tether::on_knock(link::Message& body) {
  if (body.get<std::uint64_t>() >= generation_) {
    const std::string why = "on the peer: " + os::printable(body.get_text());
    const bool stalled = body.get<std::uint8_t>() != 0;
    link_failed(generation_, os::Error(stalled ? link::kStalled : ADV_ERR_SYSTEM, why));
  }
}

Tether::Outage& Tether::begin_outage(const std::string& why) {
  due_ = os::Clock::now();
  if (outage_) {
    return *outage_;
  }
  failure_ = why;
  hung_up_.clear();
  if (probing_ && task_) {
    task_->cancel_at(due_ + kProbeGrace);
  }
  return outage_.emplace(Outage{.began = due_, .deadline = os::deadline_after(profile_->timeout)});
}

// One record at a time, so that no peer can keep the thread.
void Tether::read_control() {
  watch_.reset();
  if (!control_) {
    return;
  }
  try {
    if (std::optional<Record> record = control_->receive()) {
      if (record->kind == Kind::kMoved) {
        control_->fail_by(ECONNRESET);
      }
      if (record->kind != (active_ ? Kind::kKnock : Kind::kConfirm)) {
        throw os::Error(ADV_ERR_PROTOCOL, "it sent a control record out of turn.");
      }
      if (active_) {
        static_cast<void>(record->body.get<Token>());
        on_knock(record->body);
      } else {
        on_confirmed();
      }
    }
  } catch (const std::exception&) {
    guarded([&] { on_control_ended(current_error()); });
  }
  try {
    if (control_) {
      watch_.emplace(io_, control_->interest(), [weak = weak_from_this()] {
        if (const auto self = weak.lock()) {
          self->read_control();
        }
      });
    }
  } catch (const std::exception&) {
    guarded([&] { on_control_ended(current_error()); });
  }
}

void Tether::on_control_ended(const os::Error& error) {
  const std::optional<int> number = control_ ? control_->ended_by() : std::nullopt;
  if (!control_ || !number) {
    end(error.code(), "is given up: " + error.message());
    return;
  }
  if (*number == 0) {
    end_as_closed();
    return;
  }
  const os::Duration timeout = profile_->timeout;
  const os::Duration silence = silent_for(control_->descriptor());
  reset_on_close(control_->descriptor(), true);
  control_.reset();
  Outage& outage = begin_outage("the control connection was lost: " + error.message());
  os::Duration left = timeout;
  if (*number == ECONNRESET || *number == EPIPE) {
    outage.witness = control_remote_;
    if (!active_) {
      outage.redial_due = os::deadline_after(kRedialGrace);
    }
  } else {
    left = std::clamp(timeout - silence, std::min<os::Duration>(1s, timeout / 2), timeout / 2);
  }
  const os::Deadline deadline = os::deadline_after(left);
  outage.deadline = active_ ? std::min(outage.deadline, deadline) : deadline;
  stir();
}

void Tether::end_as_closed() { end(ADV_ERR_PEER_LOST, "has closed the connection or died."); }

void Tether::end(adv_status code, const std::string& what) {
  if (ended_) {
    return;
  }
  std::string text = fmt::format("peer {} {}", first_remote_.text(), what);
  if (!failure_.empty()) {
    text += "\n  The link failed: " + failure_;
  }
  if (!refusals_.empty()) {
    text += "\n  Since then, " + refusals_;
  }
  if (!obstacle_.empty()) {
    text += "\n  The last attempt: " + obstacle_;
  }
  end_with(os::Error(code, std::move(text)));
}

void Tether::end_with(const os::Error& error) noexcept {
  if (ended_) {
    return;
  }
  close();
  if (news_) {
    news_(error);
  } else {
    unheard_error_ = error;
  }
}

void Tether::close() {
  ended_ = true;
  watch_.reset();
  if (control_) {
    control_->close();
    control_.reset();
  }
  if (task_) {
    task_->cancel();
  }
  if (const auto visitor = visitor_.lock()) {
    visitor->cancel();
  }
  if (const auto waiter = first_handshake_.lock()) {
    waiter->wake();
  }
  registry_.leave(*this, *profile_);
}

}  // namespace adverb::bootstrap
