#include "collective/messenger.hpp"

#include <fmt/core.h>

#include "collective/errors.hpp"

namespace adverb::collective {
namespace {

bool is_send(const engine::Request& part) { return part.kind == engine::Request::Kind::kSend; }

}  // namespace

Messenger::Messenger(engine::Engine& engine, Mesh& mesh, const Roster& roster, Owner& owner)
    : engine_(engine), mesh_(mesh), roster_(roster), owner_(owner), opened_(roster.layout.size) {}

// The request and its part point to each other by `parent`, until `end_early` parts them.
void Messenger::post(engine::Request& request, std::int32_t rank, bool more) {
  const bool from_any = rank == ADV_ANY_RANK && !is_send(request);
  if (!from_any && static_cast<std::uint32_t>(rank) >= roster_.layout.size) {
    throw os::Error(ADV_ERR_INVALID_ARGUMENT,
                    fmt::format("`rank` is {}, and the group's ranks are 0 to {}.", rank,
                                roster_.layout.size - 1));
  }
  if (!from_any) {
    mesh_.want(*roster_.peers[rank]);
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
  if (is_send(part)) {
    send(part, rank, more);
  } else {
    receiver_.post(part);
  }
  if (part.ended()) {
    on_part_ended(part);
    engine_.free(part);
  }
}

void Messenger::send(engine::Request& part, std::uint32_t rank, bool more) noexcept try {
  Peer& peer = *roster_.peers[rank];
  if (!peer.connected()) [[unlikely]] {
    if (peer.error) {
      end_unsent(part, peer.error);
    } else {
      unsent_[rank].push_back(part);
    }
    return;
  }
  if (!opened_[rank]) [[unlikely]] {
    mesh_.tell(peer, {.kind = Notice::Kind::kOpened, .group = roster_.key}, true);
    opened_[rank] = true;
  }
  peer.to->session().bind(part);
  if (part.payload.on_device()) {
    part.session->check_route(part);
  }
  part.session->send(part, more);
} catch (const std::exception&) {
  end_unsent(part, current_failure());
}

void Messenger::end_unsent(engine::Request& part, protocol::SharedError error) noexcept {
  part.order_hook.unlink();
  part.error = std::move(error);
  engine_.hub().end(part);
}

void Messenger::on_peer(std::uint32_t rank) noexcept {
  receiver_.on_peer(rank);
  if (const Peer& peer = *roster_.peers[rank]; peer.connected() || peer.error) {
    for (auto parts = unsent_.extract(rank); parts && !parts.mapped().empty();) {
      send(engine::request_of(protocol::pop(parts.mapped())), rank, false);
    }
  }
}

bool Messenger::has_unsent() const noexcept {
  return std::ranges::any_of(unsent_, [](const auto& entry) {
    return std::ranges::any_of(entry.second, &protocol::Operation::orphan);
  });
}

void Messenger::close() noexcept {
  const protocol::SharedError error = engine_.closed_error();
  receiver_.fail_all(error);
  for (auto& [rank, parts] : unsent_) {
    while (!parts.empty()) {
      end_unsent(engine::request_of(parts.front()), error);
    }
  }
}

void Messenger::leave() noexcept {
  receiver_.discard();
  for (std::uint32_t rank = 0; rank < roster_.layout.size; ++rank) {
    try {
      if (Peer& peer = *roster_.peers[rank]; opened_[rank] && !peer.has_failed()) {
        mesh_.tell(peer, {.kind = Notice::Kind::kClosed, .group = roster_.key}, true);
      }
    } catch (const std::bad_alloc&) {
      // That rank then remembers the group for as long as the connection lasts.
    }
  }
}

void Messenger::cancel(engine::Request& request) noexcept {
  engine::Request& part = *request.parent;
  if (part.ended()) {
    return;
  }
  if (!is_send(part) && Receiver::is_held(part)) {
    receiver_.cancel(part);
  } else if (is_send(part) && part.session == nullptr) {
    end_unsent(part, protocol::cancelled_error());
  } else if (part.stage == engine::Request::Stage::kCopied) {
    // Its buffer is safe and its data will go, which is not worth the connection.
    end_early(request);
  } else {
    engine_.hub().cancel(part);
  }
}

void Messenger::withdraw(engine::Request& request) {
  if (engine::Request& part = *request.parent; Receiver::is_held(part)) {
    cancel(request);
  } else {
    engine_.hub().withdraw(part, 0);
  }
}

void Messenger::on_detached(engine::Request& request) noexcept {
  request.parent->orphan = is_send(*request.parent);
}

void Messenger::abandon(engine::Request& request) noexcept {
  on_detached(request);
  engine::Request& part = *request.parent;
  if (!is_send(part) || part.ended()) {
    cancel(request);
  } else if (part.session != nullptr ? engine_.abandon(part) : part.free_buffer()) {
    end_early(request);
  } else if (part.session == nullptr) {
    roster_.peers[request.value]->lost_send = true;
    cancel(request);
  }
}

// For a send that goes on without the program's buffer.
void Messenger::end_early(engine::Request& request) noexcept {
  engine::Request& part = *request.parent;
  if (!part.ended()) {
    end_request(part);
    part.parent = nullptr;
    part.region = nullptr;
    part.orphan = true;
  }
}

void Messenger::on_part_ended(engine::Request& part) noexcept {
  if (part.error && part.orphan) [[unlikely]] {
    log_loss(part);
  }
  if (part.parent != nullptr) [[likely]] {
    end_request(part);
  }
  if (--pending_ == 0) {
    owner_.on_idle();
  }
}

// A program may have nobody to flush, once it has destroyed the group.
void Messenger::log_loss(const engine::Request& send) noexcept {
  if (!std::exchange(logged_loss_, true)) {
    const protocol::SharedError error = protocol::make_error(
        send.status(), "a group's send without a request has failed", send.error->message());
    engine_.context().log().write(ADV_LOG_ERROR, error->message());
  }
}

void Messenger::end_request(engine::Request& part) noexcept {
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
  engine_.hub().end(request);
}

}  // namespace adverb::collective
