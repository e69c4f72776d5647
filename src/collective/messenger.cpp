#include "collective/messenger.hpp"

#include <fmt/core.h>

#include "collective/errors.hpp"

namespace adverb::collective {
namespace {

// As a request's `value`, until a message matches.
constexpr std::uint64_t kAnyRank = ~std::uint64_t{0};

}  // namespace

// The request and its part point to each other by `parent`.
void Messenger::post(engine::Request& request, std::int32_t rank, bool more) {
  const bool from_any = rank == ADV_ANY_RANK && request.kind == engine::Request::Kind::kReceive;
  if (!from_any && static_cast<std::uint32_t>(rank) >= roster_.layout.size) {
    throw os::Error(ADV_ERR_INVALID_ARGUMENT,
                    fmt::format("`rank` is {}, and the group's ranks are 0 to {}.", rank,
                                roster_.layout.size - 1));
  }
  if (!from_any) {
    mesh_.want(roster_.peers[rank]);
  }
  engine::Request& part = engine_.make_request(request.kind);
  part.poster = this;
  part.parent = &request;
  part.key = request.key;
  part.key.channel = Roster::message_channel(roster_.id);
  part.tag = request.key.tag;
  part.payload = std::exchange(request.payload, {});
  part.gate = std::move(request.gate);
  part.region = request.region;
  part.fill = request.fill;
  request.kind = engine::Request::Kind::kForeign;
  request.agent = this;
  request.parent = &part;
  request.value = from_any ? kAnyRank : rank;
  ++pending_;
  start(part, more);
  if (part.ended()) {
    on_part_ended(part);
    engine_.free(part);
  }
}

// Whether it could take the message of an earlier receive that waits here.
bool Messenger::would_overtake(const engine::Request& receive) const noexcept {
  const std::uint64_t rank = receive.parent->value;
  return (rank == kAnyRank || any_rank_waits_) &&
         std::ranges::any_of(waiting_, [&](const engine::Request& earlier) {
           const std::uint64_t other = earlier.parent->value;
           return earlier.kind == receive.kind &&
                  (rank == kAnyRank || other == kAnyRank || other == rank) &&
                  ((earlier.key.tag ^ receive.key.tag) &
                   ~(earlier.key.ignore | receive.key.ignore)) == 0;
         });
}

void Messenger::start(engine::Request& part, bool more) noexcept try {
  engine_.require_open();
  const bool sends = part.kind == engine::Request::Kind::kSend;
  const std::uint64_t rank = part.parent->value;
  if (!sends && would_overtake(part)) {
    any_rank_waits_ |= rank == kAnyRank;
    waiting_.push_back(part);
    return;
  }
  if (rank != kAnyRank) {
    const Peer& peer = *roster_.peers[rank];
    if (!peer.connected() && peer.error) {
      throw os::Error(*peer.error);
    }
    if (!peer.connected()) {
      waiting_.push_back(part);
      return;
    }
    (sends ? peer.to : peer.from)->session().bind(part);
    if (part.payload.on_device()) {
      part.session->check_route(part);
    }
  }
  if (sends) {
    part.session->send(part, more);
  } else {
    engine_.hub().receive(part);
  }
} catch (const std::exception&) {
  part.error = current_failure();
  engine_.hub().end(part);
}

void Messenger::retry() noexcept {
  any_rank_waits_ = false;
  for (auto parts = std::move(waiting_); !parts.empty();) {
    start(protocol::pop(parts), false);
  }
}

void Messenger::cancel(engine::Request& request) noexcept {
  engine::Request& part = *request.parent;
  if (part.part_hook.is_linked()) {
    part.part_hook.unlink();
    part.error = protocol::cancelled_error();
    engine_.hub().end(part);
    retry();
  } else if (part.stage == engine::Request::Stage::kCopied) {
    // Its buffer is safe and its data will go, which is not worth the connection.
    part.poster = nullptr;
    part.region = nullptr;
    on_part_ended(part);
  } else {
    engine_.hub().cancel(part);
  }
}

void Messenger::withdraw(engine::Request& request) {
  if (engine::Request& part = *request.parent; part.part_hook.is_linked()) {
    cancel(request);
  } else {
    engine_.hub().withdraw(part, 0);
  }
}

void Messenger::on_part_ended(engine::Request& part) noexcept {
  engine::Request& request = *part.parent;
  if (request.value == kAnyRank && part.session != nullptr) {
    const auto rank = roster_.rank_of(engine::Endpoint::of(*part.session).peer_id());
    request.value = rank ? *rank : kAnyRank;
  }
  request.size = part.size;
  request.tag = part.tag;
  request.protocol = part.protocol;
  const bool blames = part.error && part.status() != ADV_ERR_CANCELLED &&
                      request.value != kAnyRank && !engine_.closed();
  request.error =
      blames ? roster_.blame(static_cast<std::uint32_t>(request.value), *part.error) : part.error;
  // To give its message back, the request takes the place of its part, which is about to be freed.
  request.undoable = request.undoable && !part.error;
  if (request.undoable) {
    request.kind = part.kind;
    request.key.channel = part.key.channel;
    request.arrival = part.arrival;
    request.payload = std::move(part.payload);
    part.session->bind(request);
  }
  --pending_;
  engine_.hub().end(request);
}

}  // namespace adverb::collective
