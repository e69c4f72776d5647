#include "collective/mesh.hpp"

#include <fmt/core.h>

#include "collective/call.hpp"
#include "collective/errors.hpp"
#include "os/text.hpp"

namespace adverb::collective {
namespace {

using Kind = engine::Request::Kind;

constexpr std::uint64_t kMeshChannel = protocol::channel_in(protocol::ChannelSpace::kMesh, 0);
static_assert(std::has_unique_object_representations_v<Notice>, "No padding goes on the wire.");

void abandon(engine::Endpoint* endpoint) noexcept {
  if (endpoint != nullptr && !endpoint->abandoned()) {
    endpoint->abandon();
  }
}

protocol::Selector all_from(engine::Endpoint& endpoint, std::uint64_t channel) {
  return {&endpoint.session().inbox(), channel, 0, ~std::uint64_t{0}};
}

}  // namespace

void Notice::set_text(std::string_view words) noexcept { words.copy(text.data(), text.size()); }

std::string Notice::words() const {
  return os::printable({text.begin(), std::ranges::find(text, '\0')});
}

Peer::~Peer() {
  abandon(to);
  abandon(from);
}

Mesh::Mesh(engine::Engine& engine, Owner& owner)
    : engine_(engine),
      owner_(owner),
      listener_(engine.connector().listen(":0")),
      address_(listener_.address()) {
  accept();
}

Mesh::~Mesh() = default;

std::shared_ptr<Peer> Mesh::peer(std::uint64_t id, const std::string& address,
                                 std::uint64_t channel) {
  std::shared_ptr<Peer>& known = peers_[id];
  const auto has_left_messages = [&] {
    return known->connected() &&
           engine_.hub().matcher.find_message(all_from(*known->from, channel)) != nullptr;
  };
  if (!known || (known->has_failed() && !has_left_messages())) {
    known = std::make_shared<Peer>(id);
  }
  known->address = address;
  return known;
}

Peer* Mesh::reachable(std::uint64_t id) const noexcept {
  const auto found = peers_.find(id);
  Peer* const peer = found != peers_.end() ? found->second.get() : nullptr;
  return peer != nullptr && peer->connected() && !peer->has_failed() ? peer : nullptr;
}

void Mesh::sweep() noexcept {
  std::erase_if(peers_, [](const auto& entry) {
    const Peer* const peer = entry.second.get();
    return entry.second.use_count() <= 1 &&
           (peer == nullptr || !peer->connected() || peer->from->session().inbox().count == 0);
  });
}

engine::Request& Mesh::make_part(Kind kind, void* subject) {
  engine::Request& part = engine_.make_request(kind);
  part.poster = this;
  part.user_data = subject;
  part.key.channel = kMeshChannel;
  return part;
}

Mesh::Line& Mesh::add_line(const std::shared_ptr<Peer>& peer, bool dialled) {
  const auto place = lines_.insert(lines_.end(), Line{peer, nullptr, dialled});
  place->place = place;
  ++peer->lines;
  return *place;
}

void Mesh::want(const std::shared_ptr<Peer>& peer) {
  if (peer->connected() || peer->error || peer->lines != 0) {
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
    engine_.connector().connect(peer->address, part);
  } catch (const std::exception&) {
    part.error = current_failure();
    engine_.hub().end(part);
  }
}

void Mesh::accept() {
  if (!closed_) {
    listener_.accept(make_part(Kind::kForeign, nullptr));
  }
}

void Mesh::on_part_ended(engine::Request& part) noexcept {
  if (part.kind == Kind::kSend) {
    const std::unique_ptr<const Notice> notice(static_cast<Notice*>(part.user_data));
    owner_.on_told(*notice);
    return;
  }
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
  accept();
  if (part.error || closed_) {
    return;
  }
  const std::uint64_t id = engine::Endpoint::of(*part.session).peer_id();
  std::shared_ptr<Peer>& peer = peers_[id];
  if (!peer || peer->has_failed()) {
    peer = std::make_shared<Peer>(id);
  }
  Line& line = add_line(peer, false);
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
      owner_.on_peer(peer);
    }
  } else if (!peer.connected() && !peer.error && !defers_to(peer)) {
    choose(line);
  } else if (line.dialled && peer.connected()) {
    abandon(line.endpoint);
  }
  listen_on(line);
}

void Mesh::listen_on(Line& line) {
  engine::Request& part = make_part(Kind::kReceive, &line);
  line.endpoint->session().bind(part);
  part.payload.assign(&line.inbox, sizeof line.inbox);
  engine_.hub().receive(part);
}

void Mesh::on_heard(Line& line, const engine::Request& part) {
  if (part.size != sizeof(Notice) || line.inbox.version != kVersion) {
    throw os::Error(ADV_ERR_PROTOCOL,
                    fmt::format("its groups speak version {}, and these version {}. Use the same "
                                "release of Adverb on every rank.",
                                line.inbox.version, kVersion));
  }
  if (line.inbox.kind != Notice::Kind::kChosen) {
    if (line.endpoint == line.peer->from) {
      owner_.on_notice(*line.peer, line.inbox);
    }
  } else if (!line.endpoint->abandoned() && line.endpoint != line.peer->from) {
    if (const std::shared_ptr<Peer> old = line.peer; old->connected() && !line.dialled) {
      old->to->session().fail(ADV_ERR_PEER_LOST, "the peer has given this connection up.");
      pass_on_lines(old);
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
  if (!defers_to(peer)) {
    tell(peer, {.kind = Notice::Kind::kChosen});
  }
  for (auto other = lines_.begin(); peer.lines > 1 && other != lines_.end(); ++other) {
    if (other->peer == line.peer && other->dialled && &*other != &line) {
      abandon(other->endpoint);
    }
  }
  owner_.on_peer(peer);
}

// A peer that has lost its connection may dial again before this side knows of the loss.
void Mesh::pass_on_lines(const std::shared_ptr<Peer>& old) {
  for (auto line = lines_.begin(); old->lines > 1 && line != lines_.end(); ++line) {
    if (line->peer != old || line->dialled || line->endpoint == old->from) {
      continue;
    }
    std::shared_ptr<Peer>& next = peers_[old->id];
    if (!next || next == old || next->has_failed()) {
      next = std::make_shared<Peer>(old->id);
    }
    --old->lines;
    ++next->lines;
    line->peer = next;
    if (!next->connected() && !defers_to(*next)) {
      choose(*line);
    }
  }
}

void Mesh::end(Line& line, protocol::SharedError error) noexcept {
  const std::shared_ptr<Peer> peer = line.peer;
  const bool chosen =
      line.endpoint != nullptr && (line.endpoint == peer->to || line.endpoint == peer->from);
  if (chosen) {
    if (!line.endpoint->session().status()) {
      line.endpoint->session().fail(error->code(), error->message());
    }
    try {
      pass_on_lines(peer);
    } catch (const std::bad_alloc&) {
    }
  } else {
    abandon(line.endpoint);
  }
  lines_.erase(line.place);
  --peer->lines;
  if (!peer->error && (chosen || (!peer->connected() && peer->lines == 0))) {
    peer->error = std::move(error);
    owner_.on_peer(*peer);
  }
}

void Mesh::tell(Peer& peer, const Notice& notice) {
  auto copy = std::make_unique<Notice>(notice);
  copy->version = kVersion;
  engine::Request& part = make_part(Kind::kSend, nullptr);
  part.payload.assign(copy.get(), sizeof(Notice));
  part.user_data = copy.release();
  peer.to->session().bind(part);
  peer.to->session().send(part, false);
}

void Mesh::discard(Peer& peer, std::uint64_t channel) noexcept try {
  protocol::Hub& hub = engine_.hub();
  while (protocol::Unmatched* const message =
             hub.matcher.find_message(all_from(*peer.from, channel))) {
    peer.from->session().take(engine_.make_request(Kind::kReceive), *message);
  }
} catch (const std::bad_alloc&) {
  // The peer then ends its sends by aborting.
}

}  // namespace adverb::collective
