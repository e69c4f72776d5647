#include "engine/connector.hpp"

#include <fmt/core.h>

#include "bootstrap/task.hpp"
#include "engine/engine.hpp"

namespace adverb::engine {
namespace {

// A server that never accepts may still hold a pointer to a peer that has lately gone. They take
// some 4 KiB each.
constexpr std::ptrdiff_t kDeadPeersKept = 1024;
// A dead peer whose messages wait for a receive cannot be forgotten. With this many of those, a
// listener takes no new peers, as a socket with a full backlog.
constexpr std::ptrdiff_t kDeadSendersKept = 4096;

void end_with_endpoint(Request& request, Endpoint& endpoint) noexcept {
  endpoint.session().bind(request);
  request.gift = true;
  request.engine->hub().end(request);
}

}  // namespace

Listener::Listener(Engine& owner, std::uint64_t id, std::unique_ptr<bootstrap::Listening> listening)
    : adv_listener{{Type::kListener, owner}},
      id_(id),
      listening_(std::move(listening)),
      port_(listening_->port()),
      address_(listening_->address()) {}

void Listener::accept(Request& request) noexcept {
  request.agent = this;
  undoable_.note(request);
  accepts_.push_back(request);
  serve();
}

void Listener::on_peer(Endpoint& endpoint) {
  try {
    peers_.push_back(&endpoint);
  } catch (const std::bad_alloc&) {
    endpoint.abandon();
    throw;
  }
  serve();
  if (++arrivals_ % kDeadPeersKept == 0) {
    forget_dead_peers();
  }
}

void Listener::forget_dead_peers() noexcept {
  const auto is_dead = [](Endpoint* peer) {
    return peer->session().stopped() && peer->session().inbox().count == 0;
  };
  std::ptrdiff_t excess = std::ranges::count_if(peers_, is_dead) - kDeadPeersKept;
  std::erase_if(peers_, [&](Endpoint* peer) {
    const bool forgets = is_dead(peer) && excess-- > 0;
    if (forgets) {
      peer->abandon();
    }
    return forgets;
  });
  const auto is_dead_sender = [&](Endpoint* peer) {
    return peer->session().stopped() && !is_dead(peer);
  };
  listening_->set_full(std::ranges::count_if(peers_, is_dead_sender) >= kDeadSendersKept);
}

void Listener::on_refusal(const os::Error& error) noexcept {
  refusal_ = protocol::make_error(error.code(), "", error.message());
  serve();
}

void Listener::serve() noexcept {
  while (!accepts_.empty() && (!peers_.empty() || refusal_ || !listening_)) {
    Request& request = request_of(protocol::pop(accepts_));
    if (!peers_.empty()) {
      end_with_endpoint(request, *peers_.front());
      peers_.pop_front();
      continue;
    }
    request.error = listening_
                        ? std::exchange(refusal_, nullptr)
                        : protocol::make_error(ADV_ERR_CLOSED, "", "the listener is closed.");
    engine->hub().end(request);
  }
}

void Listener::cancel(Request& request) noexcept {
  request.queue_hook.unlink();
  request.error = protocol::cancelled_error();
  engine->hub().end(request);
}

void Listener::give_back(Request& request) {
  if (!request.gift || !listening_) {
    return;
  }
  // Endpoints are numbered in the order in which their peers came.
  Endpoint& endpoint = Endpoint::of(*request.session);
  peers_.insert(std::ranges::lower_bound(peers_, endpoint.id(), {}, &Endpoint::id), &endpoint);
  std::exchange(request.session, nullptr)->unbind();
  request.gift = false;
  request.mark_undone();
  serve();
}

void Listener::close() noexcept {
  listening_.reset();
  for (; !peers_.empty(); peers_.pop_front()) {
    peers_.front()->abandon();
  }
  serve();
}

Connector::Connector(Engine& engine, std::shared_ptr<Mailbox> mailbox,
                     std::shared_ptr<const bootstrap::Profile> profile)
    : engine_(engine), mailbox_(std::move(mailbox)), profile_(std::move(profile)) {}

Listener& Connector::listen(const std::string& address) {
  engine_.require_open();
  const std::uint64_t id = ++last_id_;
  auto listener = std::make_unique<Listener>(
      engine_, id, engine_.context().service().listen(address, profile_, mailbox_->sender_to(id)));
  return *listeners_.emplace(id, std::move(listener)).first->second;
}

void Connector::connect(const std::string& address, Request& request,
                        bootstrap::Patience patience) {
  engine_.require_open();
  request.agent = this;
  request.serial = ++last_id_;
  auto activity = engine_.context().service().connect(
      address, profile_, mailbox_->sender_to(request.serial, true), patience);
  dials_.emplace(request.serial, Dial{&request, std::move(activity)});
}

void Connector::cancel(Request& request) noexcept {
  end_dial(request, protocol::cancelled_error());
}

void Connector::end_dial(Request& request, protocol::SharedError error) noexcept {
  dials_.erase(request.serial);
  request.error = std::move(error);
  engine_.hub().end(request);
}

void Connector::on_letter(Mailbox::Letter letter) noexcept {
  try {
    std::visit([&](auto& news) { on_news(letter.id, std::move(news)); }, letter.news);
  } catch (const std::exception&) {
    on_news(letter.id, bootstrap::current_error());
  }
}

void Connector::on_news(std::uint64_t id, bootstrap::Established made) {
  if (const auto dial = dials_.find(id); dial != dials_.end()) {
    end_with_endpoint(*dial->second.request, adopt(std::move(made)));
    dials_.erase(dial);
  } else if (const auto listener = listeners_.find(id); listener != listeners_.end() && profile_) {
    listener->second->on_peer(adopt(std::move(made)));
  } else {
    engine_.context().service().retire(std::move(made.link), std::move(made.connection));
  }
}

void Connector::on_news(std::uint64_t id, bootstrap::Relinked made) {
  const auto endpoint = endpoints_.find(id);
  if (const auto profile = resume_profile_.lock(); endpoint != endpoints_.end() && profile) {
    const bootstrap::Candidate& candidate = profile->candidates.at(made.candidate);
    endpoint->second->on_relinked(std::move(made), candidate);
  } else {
    engine_.context().service().retire(std::move(made.link), nullptr);
  }
}

void Connector::on_news(std::uint64_t id, const os::Error& error) noexcept {
  if (const auto dial = dials_.find(id); dial != dials_.end()) {
    end_dial(*dial->second.request, protocol::make_error(error.code(), "", error.message()));
  } else if (const auto endpoint = endpoints_.find(id); endpoint != endpoints_.end()) {
    endpoint->second->on_control_lost(error);
  } else if (const auto listener = listeners_.find(id); listener != listeners_.end() && profile_) {
    if (error.code() == bootstrap::kStillFull) {
      listener->second->forget_dead_peers();
    } else {
      engine_.context().log().write(ADV_LOG_ERROR, error.message());
      listener->second->on_refusal(error);
    }
  }
}

Endpoint& Connector::adopt(bootstrap::Established made) {
  const bootstrap::Candidate& candidate = profile_->candidates.at(made.candidate);
  Path path(candidate.name, *made.link, made.refusals);
  engine_.context().log().write(
      ADV_LOG_INFO, fmt::format("{}: connected over {}", made.peer_address, path.summary()));
  engine_.use(candidate.transport, *made.link);

  const std::uint64_t id = ++last_id_;
  made.connection->watch(mailbox_->sender_to(id));
  // Once the link has started, nothing may throw.
  const auto slot = endpoints_.try_emplace(id).first;
  try {
    slot->second = std::make_unique<Endpoint>(engine_, id, std::move(path), std::move(made));
  } catch (...) {
    endpoints_.erase(slot);
    throw;
  }
  return *slot->second;
}

void Connector::erase(Listener& listener) noexcept {
  listener.close();
  listeners_.erase(listener.id());
}

void Connector::close() noexcept {
  profile_.reset();
  for (const auto& [id, listener] : listeners_) {
    listener->close();
  }
  while (!dials_.empty()) {
    end_dial(*dials_.begin()->second.request, engine_.closed_error());
  }
  for (const auto& [id, endpoint] : endpoints_) {
    endpoint->disconnect();
  }
}

bool Connector::all_stopped() const noexcept {
  return std::ranges::all_of(endpoints_, [](const auto& entry) { return entry.second->stopped(); });
}

}  // namespace adverb::engine
