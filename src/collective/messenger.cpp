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

void Messenger::start(engine::Request& part, bool more) noexcept try {
  const bool sends = part.kind == engine::Request::Kind::kSend;
  if (const std::uint64_t rank = part.parent->value; rank != kAnyRank) {
    const Peer& peer = *roster_.peers[rank];
    if (!peer.connected() && peer.error) {
      throw os::Error(*peer.error);
    }
    if (!peer.connected()) {
      unconnected_.push_back(part);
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

void Messenger::on_peer(std::uint32_t rank) noexcept {
  for (auto waiting = std::move(unconnected_); !waiting.empty();) {
    engine::Request& part = protocol::pop(waiting);
    if (part.parent->value == rank) {
      start(part, false);
    } else {
      unconnected_.push_back(part);
    }
  }
}

void Messenger::cancel(engine::Request& request) noexcept {
  engine::Request& part = *request.parent;
  if (part.part_hook.is_linked()) {
    part.part_hook.unlink();
    part.error = protocol::cancelled_error();
    engine_.hub().end(part);
  } else {
    engine_.hub().cancel(part);
  }
}

void Messenger::on_part_ended(engine::Request& part) noexcept {
  engine::Request& request = *part.parent;
  if (request.value == kAnyRank && part.session != nullptr) {
    const auto found = roster_.ranks.find(engine::Endpoint::of(*part.session).peer_id());
    request.value = found != roster_.ranks.end() ? found->second : kAnyRank;
  }
  request.size = part.size;
  request.tag = part.tag;
  request.protocol = part.protocol;
  const bool blames = part.error && part.status() != ADV_ERR_CANCELLED &&
                      request.value != kAnyRank && !engine_.closed();
  request.error =
      blames ? roster_.blame(static_cast<std::uint32_t>(request.value), *part.error) : part.error;
  --pending_;
  engine_.hub().end(request);
}

}  // namespace adverb::collective
