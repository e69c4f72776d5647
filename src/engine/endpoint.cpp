#include "engine/endpoint.hpp"

#include <fmt/core.h>

#include "engine/engine.hpp"
#include "engine/stream.hpp"

namespace adverb::engine {
namespace {

using std::chrono::milliseconds;

// End-of-file on the control connection can overtake data on the link. This is the silence after
// which no more is expected: the shortest retransmission time-out of TCP, and a little.
constexpr milliseconds kGrace{250};
// How long a link that nobody owns may take to deliver. It bounds destroying an engine.
constexpr milliseconds kLinger{2000};
// Short against a delayed acknowledgement, long against a system call.
constexpr milliseconds kDrainCheck{1};

}  // namespace

Endpoint::Endpoint(Engine& owner, std::uint64_t id, std::string transport,
                   bootstrap::Established made)
    : adv_endpoint{{Type::kEndpoint, owner}},
      id_(id),
      peer_id_(made.peer_id),
      peer_(std::move(made.peer_address)),
      transport_(std::move(transport)),
      route_(made.link->route()),
      why_([&] {
        std::string lines;
        for (const std::string& refusal : made.refusals) {
          lines += refusal + '\n';
        }
        if (!route_.caveat.empty()) {
          lines += fmt::format("{}: {}\n", transport_, route_.caveat);
        }
        return lines;
      }()),
      link_(std::move(made.link)),
      connection_(std::move(made.connection)),
      session_(owner.hub(), *this, *link_, peer_) {}

Endpoint::~Endpoint() = default;

void Endpoint::shut_down_streams() noexcept {
  for (const auto& [number, stream] : streams_) {
    stream->end_writing();
  }
}

void Endpoint::close(Request& request) noexcept {
  shut_down_streams();
  session_.close(request);
}

void Endpoint::disconnect() noexcept {
  event_hook.unlink();
  linger_ends_ = std::min(linger_ends_, os::Clock::now() + kLinger);
  session_.drop();
  engine->tend_soon(*this);
}

void Endpoint::abandon() noexcept {
  abandoned_ = true;
  disconnect();
}

void Endpoint::on_control_lost(const os::Error& error) {
  lost_ = error;
  frames_at_grace_ = session_.counters().frames_received;
  grace_ends_ = os::Clock::now() + kGrace;
  if (linger_ends_ != os::kNever && !session_.has_bound()) {
    // Nobody is left to want what may still be on its way.
    session_.fail(ADV_ERR_PEER_LOST, error.message());
  }
  engine->tend_soon(*this);
}

os::Deadline Endpoint::due() const noexcept {
  return session_.stopped() ? os::kNever : std::min({grace_ends_, linger_ends_, drain_check_});
}

void Endpoint::tend(os::Deadline now, bool polled) noexcept {
  if (now >= due()) {
    if (now >= grace_ends_ && polled) {
      const std::uint64_t frames = session_.counters().frames_received;
      grace_ends_ = now + kGrace;
      if (std::exchange(frames_at_grace_, frames) == frames) {
        grace_ends_ = os::kNever;
        session_.fail(ADV_ERR_PEER_LOST, lost_->message());
      }
    }
    if (now >= linger_ends_) {
      linger_ends_ = os::kNever;
      session_.fail(ADV_ERR_CLOSED, "the endpoint was destroyed while the peer was not reading.");
    }
    drain_check_ = os::kNever;
    session_.service();
  }
  if (session_.stopped() && link_) {
    engine->context().service().retire(std::move(link_), std::move(connection_));
  }
  std::erase_if(streams_, [](const auto& entry) { return entry.second->finished(); });
}

bool Endpoint::finished() const noexcept {
  return abandoned_ && !link_ && !session_.has_bound() && streams_.empty();
}

void Endpoint::on_ended() noexcept {
  const os::Error& error = *session_.status();
  engine->context().log().write(error.code() == ADV_ERR_CLOSED ? ADV_LOG_INFO : ADV_LOG_ERROR,
                                error.message());
  if (linger_ends_ == os::kNever) {
    engine->raise_event(*this);
  }
}

void Endpoint::on_draining() noexcept {
  drain_check_ = std::min(drain_check_, os::Clock::now() + kDrainCheck);
  engine->tend_soon(*this);
}

void Endpoint::on_stopped() noexcept { engine->tend_soon(*this); }

void Endpoint::on_fallback(const os::Error& why) {
  if (!std::exchange(fell_back_, true)) {
    why_ += fmt::format("zero-copy: {}\n", why.message());
    engine->context().log().write(ADV_LOG_WARNING,
                                  fmt::format("{}: copying, since {}", peer_, why.message()));
  }
}

Stream& Endpoint::open_stream(std::uint32_t number) {
  if (streams_.contains(number)) {
    throw os::Error(
        ADV_ERR_INVALID_ARGUMENT,
        fmt::format("{}: stream {} has been opened already. Use another number.", peer_, number));
  }
  return *streams_.emplace(number, std::make_unique<Stream>(*this, number)).first->second;
}

protocol::RemoteKey Endpoint::unpack(const adv_key& key) const {
  const auto unpacked = protocol::RemoteKey::unpack(key);
  if (unpacked.engine != peer_id_) {
    throw os::Error(ADV_ERR_ACCESS,
                    fmt::format("{}: another engine made this key. Use it on an endpoint that "
                                "leads to that engine.",
                                peer_));
  }
  return unpacked;
}

adv_path Endpoint::path() {
  shown_why_ = why_ + engine->context().warnings();
  return {.struct_size = sizeof(adv_path),
          .transport = transport_.c_str(),
          .device = route_.device.c_str(),
          .description = route_.description.c_str(),
          .why = shown_why_.c_str(),
          .peer = peer_.c_str(),
          .chunked_from = session_.chunked_from(),
          .rendezvous_from = session_.rendezvous_from()};
}

}  // namespace adverb::engine
