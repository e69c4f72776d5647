#include "collective/receiver.hpp"

#include "collective/errors.hpp"
#include "os/random.hpp"

namespace adverb::collective {
namespace {

std::uint64_t source_of(const engine::Request& receive) { return receive.parent->value; }

}  // namespace

// Its unmatched messages have no data. The `id` of each is its ticket in the engine's matcher.
struct Receiver::Sorter {
  explicit Sorter(std::uint64_t group_channel) : channel(group_channel) {}
  Sorter(const Sorter&) = delete;
  Sorter& operator=(const Sorter&) = delete;
  ~Sorter() {
    while (take_any()) {
    }
  }

  protocol::Inbox& inbox_of(std::uint64_t rank) {
    return inboxes.try_emplace(rank, nullptr).first->second;
  }
  protocol::Selector selector_of(const engine::Request& receive) {
    const std::uint64_t rank = source_of(receive);
    return {rank != kAnyRank ? &inbox_of(rank) : nullptr, channel,
            receive.key.tag & ~receive.key.ignore, receive.key.ignore};
  }
  // Returns the message's ticket.
  std::uint64_t take(protocol::Unmatched& message) noexcept {
    const std::uint64_t ticket = message.id;
    matcher.drop(message);
    return ticket;
  }
  std::optional<std::uint64_t> take_any() noexcept {
    protocol::Unmatched* const message =
        matcher.find_message({nullptr, channel, 0, ~std::uint64_t{0}});
    return message != nullptr ? std::optional(take(*message)) : std::nullopt;
  }

  std::uint64_t channel;
  std::unordered_map<std::uint64_t, protocol::Inbox> inboxes;
  protocol::Matcher matcher{os::random_id()};
};

Receiver::Receiver(engine::Engine& engine, const Roster& roster) noexcept
    : engine_(engine), roster_(roster) {}

Receiver::~Receiver() = default;

void Receiver::post(engine::Request& receive) noexcept try {
  if (sorter_) [[unlikely]] {
    sort_arrivals();
    stop_sorting_if_connected();
    protocol::Unmatched* const sorted =
        sorter_->matcher.find_message(sorter_->selector_of(receive));
    if (sorted != nullptr && !follows_returned(*sorted, receive.key.ignore)) {
      deliver(receive, sorter_->take(*sorted));
      return;
    }
    if (!sorting_ && sorter_->matcher.held_count() == 0) {
      sorter_.reset();
    }
  }
  const std::uint64_t rank = source_of(receive);
  const Peer* const peer = rank != kAnyRank ? roster_.peers[rank].get() : nullptr;
  const bool must_wait = peer != nullptr ? !peer->connected() : !unconnected_.empty();
  if ((must_wait || sorting_) && (peer == nullptr || !peer->error)) [[unlikely]] {
    hold(receive);
  } else {
    pass_on(receive);
  }
} catch (const std::exception&) {
  const protocol::SharedError error = current_failure();
  if (is_held(receive)) {
    fail_all(error);
  } else {
    end(receive, error);
  }
}

void Receiver::pass_on(engine::Request& receive) noexcept try {
  if (const std::uint64_t rank = source_of(receive); rank != kAnyRank) {
    const Peer& peer = *roster_.peers[rank];
    if (!peer.connected()) {
      end(receive, peer.error);
      return;
    }
    peer.from->session().bind(receive);
    if (receive.payload.on_device()) {
      receive.session->check_route(receive);
    }
  }
  engine_.hub().receive(receive);
} catch (const std::exception&) {
  end(receive, current_failure());
}

void Receiver::hold(engine::Request& receive) {
  const std::uint64_t rank = source_of(receive);
  if (rank != kAnyRank && !roster_.peers[rank]->connected()) {
    unconnected_[rank].push_back(receive);
  }
  held_.push_back(receive);
  if (sorting_) {
    enter(receive);
  } else if (rank == kAnyRank) {
    start_sorting();
  }
}

void Receiver::unhold(engine::Request& receive) noexcept {
  receive.part_hook.unlink();
  if (receive.queue_hook.is_linked()) {
    sorter_->matcher.withdraw(receive);
  }
  if (receive.order_hook.is_linked()) {
    receive.order_hook.unlink();
    if (const auto same_rank = unconnected_.find(source_of(receive)); same_rank->second.empty()) {
      unconnected_.erase(same_rank);
    }
  }
}

void Receiver::end(engine::Request& receive, protocol::SharedError error) noexcept {
  receive.error = std::move(error);
  engine_.hub().end(receive);
}

void Receiver::cancel(engine::Request& receive) noexcept {
  unhold(receive);
  end(receive, protocol::cancelled_error());
  stop_sorting_if_connected();
}

void Receiver::fail_all(const protocol::SharedError& error) noexcept {
  while (!held_.empty()) {
    engine::Request& receive = held_.front();
    unhold(receive);
    end(receive, error);
  }
  stop_sorting_if_connected();
}

void Receiver::on_peer(std::uint32_t rank) noexcept {
  const Peer& peer = *roster_.peers[rank];
  if (!peer.connected() && !peer.error) {
    return;
  }
  sort_arrivals();
  if (sorting_ && peer.error) {
    for (auto next = held_.begin(); next != held_.end();) {
      if (engine::Request& receive = *next++; source_of(receive) == rank) {
        unhold(receive);
        end(receive, peer.error);
      }
    }
  } else if (auto same_rank = unconnected_.extract(rank)) {
    while (!same_rank.mapped().empty()) {
      engine::Request& receive = engine::request_of(protocol::pop(same_rank.mapped()));
      if (!sorting_) {
        unhold(receive);
        pass_on(receive);
      }
    }
  }
  stop_sorting_if_connected();
}

void Receiver::start_sorting() {
  if (!sorter_) {
    sorter_ = std::make_unique<Sorter>(Roster::message_channel(roster_.id));
  }
  sorting_ = true;
  for (engine::Request& receive : held_) {
    enter(receive);
  }
  post_claim();
}

void Receiver::stop_sorting_if_connected() noexcept {
  if (!sorting_ || !unconnected_.empty()) {
    return;
  }
  sorting_ = false;
  if (claim_ != nullptr && !claim_->ended()) {
    engine_.hub().cancel(*claim_);
    std::exchange(claim_, nullptr)->poster = nullptr;
  }
  sort_arrivals();
  while (!held_.empty()) {
    engine::Request& receive = held_.front();
    unhold(receive);
    pass_on(receive);
  }
}

void Receiver::enter(engine::Request& receive) {
  receive.key = sorter_->selector_of(receive);
  if (const std::uint64_t rank = source_of(receive); rank == kAnyRank) {
    sorter_->matcher.post_for_any_source(receive);
  } else {
    sorter_->matcher.post(receive, sorter_->inbox_of(rank));
  }
}

void Receiver::post_claim() {
  engine::Request& claim = engine_.make_request(engine::Request::Kind::kClaim);
  claim.poster = this;
  claim.key = {nullptr, sorter_->channel, 0, ~std::uint64_t{0}};
  try {
    engine_.hub().receive(claim);
  } catch (const std::exception&) {
    engine_.free(claim);
    throw;
  }
  claim_ = &claim;
}

void Receiver::on_part_ended(engine::Request& /*claim*/) noexcept {
  sort_arrivals();
  stop_sorting_if_connected();
}

// Afterwards the engine's matcher has no message of the group that sorting has not seen.
void Receiver::sort_arrivals() noexcept try {
  while (claim_ != nullptr && claim_->ended()) {
    engine::Request& claim = *std::exchange(claim_, nullptr);
    claim.poster = nullptr;
    sort(claim);
    if (sorting_) {
      post_claim();
    }
  }
} catch (const std::exception&) {
  fail_all(current_failure());
}

void Receiver::sort(engine::Request& claim) {
  if (claim.error) {
    throw os::Error(*claim.error);
  }
  try {
    const auto rank = roster_.rank_of(engine::Endpoint::of(*claim.session).peer_id());
    protocol::Inbox& inbox = sorter_->inbox_of(rank ? *rank : kAnyRank);
    protocol::Matcher& matcher = sorter_->matcher;
    if (protocol::Operation* const taker =
            matcher.take_receive(inbox, sorter_->channel, claim.tag)) {
      unhold(engine::request_of(*taker));
      deliver(engine::request_of(*taker), claim.value);
    } else {
      protocol::Unmatched& sorted = matcher.hold(inbox, sorter_->channel, claim.tag, 0);
      sorted.id = claim.value;
      put_in_order(sorted);
    }
  } catch (const std::bad_alloc&) {
    // No later message of that peer may take the place of this one.
    claim.session->fail(ADV_ERR_NO_RESOURCES, "the process is out of memory.");
    throw;
  }
}

// A message that an undone receive has given back is claimed again after later ones. So those of
// its source move behind it.
void Receiver::put_in_order(protocol::Unmatched& newest) {
  protocol::Matcher& claimed = engine_.hub().matcher;
  const protocol::Unmatched* const returned = claimed.find_claimed(newest.id);
  if (returned == nullptr || returned->form != protocol::Unmatched::Form::kReturned) {
    return;
  }
  for (auto next = newest.inbox->unmatched.begin(); &*next != &newest;) {
    protocol::Unmatched& sorted = *next++;
    const protocol::Unmatched* const message = claimed.find_claimed(sorted.id);
    if (message != nullptr && message->arrival > returned->arrival) {
      protocol::Unmatched& moved =
          sorter_->matcher.hold(*sorted.inbox, sorted.channel, sorted.tag, 0);
      moved.id = sorter_->take(sorted);
    }
  }
}

// Once sorting has stopped, a message that is given back stays in the engine's matcher.
bool Receiver::follows_returned(const protocol::Unmatched& sorted, std::uint64_t ignore) noexcept {
  protocol::Matcher& matcher = engine_.hub().matcher;
  const protocol::Unmatched* const message = matcher.find_claimed(sorted.id);
  if (message == nullptr) {
    return false;
  }
  const protocol::Unmatched* const other =
      matcher.find_message({message->inbox, message->channel, message->tag & ~ignore, ignore});
  return other != nullptr && other->arrival < message->arrival;
}

void Receiver::deliver(engine::Request& receive, std::uint64_t ticket) noexcept {
  if (!engine_.hub().receive_claimed(receive, ticket)) {
    end(receive, protocol::make_error(ADV_ERR_PEER_LOST, "",
                                      "the connection ended before the message had arrived."));
  }
}

void Receiver::discard() noexcept try {
  while (const auto ticket = sorter_ ? sorter_->take_any() : std::nullopt) {
    deliver(engine_.make_request(engine::Request::Kind::kReceive), *ticket);
  }
} catch (const std::bad_alloc&) {
  // The other messages go with their connections.
}

}  // namespace adverb::collective
