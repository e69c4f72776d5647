#include "collective/mesh.hpp"

#include "collective/errors.hpp"
#include "collective/tick.hpp"

namespace adverb::collective {
namespace {

using Kind = engine::Request::Kind;

constexpr std::uint64_t kMeshChannel = protocol::channel_in(protocol::ChannelSpace::kMesh, 0);

void abandon(engine::Endpoint* endpoint) noexcept {
  if (endpoint != nullptr && !endpoint->abandoned()) {
    endpoint->abandon();
  }
}

// Whether a dial that has ended so might have worked in the other direction.
bool blames_network(const os::Error& error) noexcept {
  return error.code() == ADV_ERR_UNREACHABLE || error.code() == ADV_ERR_PEER_LOST;
}

}  // namespace

Peer::~Peer() {
  abandon(to);
  abandon(from);
}

Mesh::Mesh(engine::Engine& engine, Owner& owner)
    : engine_(engine),
      owner_(owner),
      listener_(engine.connector().listen(":0")),
      address_(listener_.address()) {}

Mesh::~Mesh() = default;

std::shared_ptr<Peer> Mesh::peer(std::uint64_t id) {
  if (Peer* const known = find(id)) {
    return known->shared_from_this();
  }
  return peers_.insert_or_assign(id, std::make_shared<Peer>(id)).first->second;
}

Peer* Mesh::find(std::uint64_t id) const noexcept {
  const auto found = peers_.find(id);
  return found != peers_.end() && !found->second->has_failed() ? found->second.get() : nullptr;
}

Peer* Mesh::reachable(std::uint64_t id) const noexcept {
  Peer* const peer = find(id);
  return peer != nullptr && peer->connected() ? peer : nullptr;
}

void Mesh::release(std::uint64_t id) noexcept {
  const auto found = peers_.find(id);
  if (found != peers_.end() && (found->second.use_count() == 1 || found->second->error)) {
    peers_.erase(found);
  }
}

engine::Request& Mesh::make_part(Kind kind, void* subject) {
  engine::Request& part = engine_.make_request(kind);
  part.poster = this;
  part.user_data = subject;
  part.key.channel = kMeshChannel;
  return part;
}

Line& Mesh::add_line(Peer& peer, bool dialled) {
  const auto place = lines_.emplace(lines_.end());
  place->peer = peer.shared_from_this();
  place->dialled = dialled;
  place->place = place;
  peer.lines.push_back(*place);
  return *place;
}

void Mesh::start_wanting(Peer& peer) {
  dial(peer);
  if (peer.relays && !peer.error && !closed_) {
    owner_.on_distant_peer_wanted(peer);
  }
  peer.wanted = true;
}

void Mesh::dial(Peer& peer) {
  if (peer.connected() || peer.error || !peer.lines.empty() || closed_) {
    return;
  }
  engine::Request& part = make_part(Kind::kForeign, nullptr);
  try {
    part.user_data = &add_line(peer, true);
  } catch (const std::bad_alloc&) {
    engine_.free(part);
    throw;
  }
  try {
    engine_.connector().connect(peer.address, part, bootstrap::Patience::kWhileAlive);
  } catch (const std::exception&) {
    part.error = current_failure();
    engine_.hub().end(part);
  }
}

void Mesh::accept() noexcept try {
  if (!closed_ && accept_ == nullptr) {
    accept_ = &make_part(Kind::kForeign, nullptr);
    listener_.accept(*accept_);
  }
} catch (const std::bad_alloc&) {
  engine_.attend_tenant_soon();
}

void Mesh::on_part_ended(engine::Request& part) noexcept {
  if (part.kind == Kind::kSend) {
    on_sent(part);
    return;
  }
  // Accepts come before the outcome of a dial. The peer may have exited and left messages on the
  // accepted connection, or have chosen it in `choose_for_idle_peers`.
  const bool is_accept = &part == accept_;
  if (part.kind == Kind::kForeign) {
    take_accepts();
  }
  if (!is_accept) {
    on_line_moved(part);
  }
}

void Mesh::take_accepts() noexcept {
  while (accept_ != nullptr && accept_->ended()) {
    engine::Request& part = *std::exchange(accept_, nullptr);
    part.poster = nullptr;
    accept();
    on_line_moved(part);
  }
}

void Mesh::on_line_moved(engine::Request& part) noexcept {
  auto* line = static_cast<Line*>(part.user_data);
  try {
    if (line == nullptr) {
      on_accepted(part);
    } else if (part.error) {
      end(*line, part.error);
    } else if (part.kind == Kind::kForeign) {
      open(*line, part);
    } else {
      on_heard(*line, part);
    }
  } catch (const std::exception&) {
    // An accept gets its line on the way.
    if (line = static_cast<Line*>(part.user_data); line != nullptr) {
      end(*line, current_failure());
    }
  }
}

void Mesh::on_accepted(engine::Request& part) {
  if (part.error || closed_) {
    return;
  }
  Line& line = add_line(*peer(engine::Endpoint::of(*part.session).peer_id()), false);
  part.user_data = &line;
  open(line, part);
}

// If these throw, no receive has been posted, so the line may end.
void Mesh::open(Line& line, engine::Request& made) {
  made.gift = false;
  line.endpoint = &engine::Endpoint::of(*made.session);
  line.endpoint->silent = true;
  line.endpoint->event_hook.unlink();
  Peer& peer = *line.peer;
  if (peer.id == engine_.id()) {
    if (engine::Endpoint*& side = line.dialled ? peer.to : peer.from; side == nullptr) {
      side = line.endpoint;
      on_connected(peer);
    }
  } else if (!peer.connected() && !peer.error && !defers_to(peer)) {
    choose(line);
  } else if (line.dialled && (peer.connected() || peer.error)) {
    abandon(line.endpoint);
  } else if (line.dialled) {
    tell_over(*line.endpoint, {.kind = Notice::Kind::kOffered}, false);
  }
  listen_on(line);
}

void Mesh::listen_on(Line& line) {
  engine::Request& part = make_part(Kind::kReceive, &line);
  line.endpoint->session().bind(part);
  part.payload.assign(line.inbox.data(), line.inbox.size());
  engine_.hub().receive(part);
}

void Mesh::on_heard(Line& line, const engine::Request& part) {
  const Notice notice = Notice::decode({line.inbox.data(), part.size});
  if (notice.kind == Notice::Kind::kOffered) {
    line.offered = true;
    if (const std::shared_ptr<Peer> old = line.peer; old->error) {
      pass_on_lines(*old);
    }
  } else if (notice.kind != Notice::Kind::kChosen) {
    if (line.endpoint == line.peer->from) {
      owner_.on_notice(*line.peer, notice);
    }
  } else if (!line.endpoint->abandoned() && line.endpoint != line.peer->from) {
    line.offered = true;
    if (const std::shared_ptr<Peer> old = line.peer; old->connected() && !line.dialled) {
      old->to->session().fail(ADV_ERR_PEER_LOST, "the peer has given this connection up.");
      pass_on_lines(*old);
    }
    if (!line.peer->connected()) {
      choose(line);
    }
  }
  listen_on(line);
}

void Mesh::choose(Line& line) {
  Peer& peer = *line.peer;
  peer.to = peer.from = line.endpoint;
  peer.unresponsive = false;
  if (!defers_to(peer)) {
    tell(peer, {.kind = Notice::Kind::kChosen});
  }
  for (const Line& other : peer.lines) {
    if (other.dialled && &other != &line) {
      abandon(other.endpoint);
    }
  }
  on_connected(peer);
}

void Mesh::on_connected(Peer& peer) noexcept {
  if (!peer.connected()) {
    return;
  }
  if (peer.lost_send) {
    peer.to->session().note_lost_send();
  }
  owner_.on_peer(peer);
}

// A peer that has lost its connection may dial again before this side knows of the loss.
void Mesh::pass_on_lines(Peer& old) {
  for (auto following = old.lines.begin(); following != old.lines.end();) {
    Line& line = *following++;
    if (line.dialled || !line.offered || line.endpoint == old.from) {
      continue;
    }
    line.peer = peer(old.id);
    line.peer_hook.unlink();
    line.peer->lines.push_back(line);
    if (!line.peer->connected() && !defers_to(*line.peer)) {
      choose(line);
    }
  }
}

void Mesh::end(Line& line, protocol::SharedError error) noexcept {
  std::shared_ptr<Peer> peer = line.peer;
  const bool was_open = line.endpoint != nullptr;
  const bool chosen = was_open && (line.endpoint == peer->to || line.endpoint == peer->from);
  if (chosen) {
    if (!line.endpoint->session().status()) {
      line.endpoint->session().fail(error->code(), error->message());
    }
    try {
      pass_on_lines(*peer);
    } catch (const std::bad_alloc&) {
    }
  } else {
    abandon(line.endpoint);
  }
  lines_.erase(line.place);
  if (!peer->error && (chosen || (!peer->connected() && peer->lines.empty()))) {
    const bool may_dial_back = peer->relays && !was_open && blames_network(*error);
    if (chosen || (peer->wanted && !may_dial_back)) {
      fail(*peer, std::move(error));
    } else {
      owner_.on_dial_failed(*peer, error);
    }
  }
  const std::uint64_t id = peer->id;
  peer.reset();
  release(id);
}

void Mesh::fail(Peer& peer, protocol::SharedError error) noexcept {
  peer.error = std::move(error);
  owner_.on_peer(peer);
}

void Mesh::tell(Peer& peer, const Notice& notice, bool more) { tell_over(*peer.to, notice, more); }

void Mesh::tell_over(engine::Endpoint& endpoint, const Notice& notice, bool more) {
  auto outgoing = std::make_unique<Outgoing>(
      Outgoing{notice.encode(), notice.kind, endpoint.peer_id(), notice.group.id()});
  engine::Request& part = make_part(Kind::kSend, nullptr);
  part.payload.assign(outgoing->bytes.data(), outgoing->bytes.size());
  part.user_data = outgoing.release();
  notices_.push_back(part);
  endpoint.session().bind(part);
  endpoint.session().send(part, more);
}

void Mesh::on_sent(const engine::Request& part) noexcept {
  const std::unique_ptr<const Outgoing> sent(static_cast<Outgoing*>(part.user_data));
  if (sent->kind == Notice::Kind::kFailed) {
    if (Peer* const peer = find(sent->peer_id)) {
      peer->unresponsive = false;
    }
    owner_.on_failure_told(sent->peer_id, sent->group_id);
  }
}

void Mesh::choose_for_idle_peers() noexcept {
  constexpr unsigned kPatienceTicks = std::chrono::seconds(1) / kTick;
  for (Line& line : lines_) {
    Peer& peer = *line.peer;
    if (line.endpoint == nullptr || peer.connected() || peer.error || !defers_to(peer) ||
        ++line.parting_ticks <= kPatienceTicks) {
      continue;
    }
    // The peer takes its accepts first, so it prefers the connection that this side has dialled.
    const auto is_preferred = [](const Line& each) {
      return each.dialled && each.endpoint != nullptr;
    };
    if (is_preferred(line) || std::ranges::none_of(peer.lines, is_preferred)) {
      line.endpoint->session().guarded([&] { choose(line); });
    }
  }
}

void Mesh::close() noexcept {
  closed_ = true;
  // A notice is announced if its peer is over its budget. Unless it is an orphan, ending it would
  // then abort the connection, and with that the messages beside it.
  engine_.hub().service();
  for (engine::Request& part : notices_) {
    part.orphan = part.stage == engine::Request::Stage::kInFlight;
  }
}

void Mesh::discard(Peer& peer, std::uint64_t channel) noexcept try {
  protocol::Session& session = peer.from->session();
  const protocol::Selector all{&session.inbox(), channel, 0, ~std::uint64_t{0}};
  while (protocol::Unmatched* const message = engine_.hub().matcher.find_message(all)) {
    session.take(engine_.make_request(Kind::kReceive), *message);
  }
} catch (const std::bad_alloc&) {
  // Otherwise the peer's sends would never end.
  peer.from->session().fail(ADV_ERR_NO_RESOURCES, "the process is out of memory.");
}

}  // namespace adverb::collective
