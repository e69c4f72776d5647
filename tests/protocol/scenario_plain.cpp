// Sends and receives that may take short cuts, posted as the API and collectives post them.

#include "protocol/session_plain.hpp"
#include "tests/protocol/scenario.hpp"

namespace adverb::simulation {

using Kind = Operation::Kind;

void Scenario::act_plainly(Side& side) {
  const std::uint64_t choice = dice_.below(100);
  if (choice < 10) {
    send_plainly(side, dice_.below(4), random_size(side));
  } else if (choice < 20) {
    receive_plainly(side, dice_.below(4), 1 + random_size(side));
  } else if (choice < 25 && !side.node.watched.empty()) {
    // As detaching does.
    side.node.watched[dice_.below(side.node.watched.size())]->plain = false;
  } else if (choice < 40 && !dropped_[side.peer]) {
    pass_foremost(side);
  } else if (!dropped_[side.peer]) {
    // Random tags would rarely find their receives in order.
    const std::uint64_t tags = dice_.among({1, 4});
    for (int count = dice_.among({1, 1, 2, 8}); count != 0; --count) {
      const std::uint64_t tag = dice_.below(tags);
      receive_plainly(*side.peer, tag, dice_.among({link::kShortBody, std::size_t{2000}}));
      send_plainly(side, tag, dice_.below(dice_.percent(90) ? link::kShortBody + 2 : 2000));
    }
  }
}

// Each receive has a tag of its own, on a channel that nothing else uses.
void Scenario::pass_foremost(Side& side) {
  constexpr std::uint64_t kChannel = 1U << 20;
  std::vector<Message> messages;
  for (int count = dice_.among({1, 1, 3}); count != 0; --count) {
    const std::uint64_t seed = ++last_seed_;
    const std::size_t capacity = dice_.below(link::kShortBody + 2);
    const std::size_t size = dice_.percent(80) ? capacity : dice_.below(link::kShortBody + 2);
    messages.push_back({kChannel, seed, size, seed, nullptr});
    Job& job = world_.make(Kind::kReceive, side.peer);
    job.key = {nullptr, kChannel, seed, 0};
    job.foremost = true;
    job.allocate(dice_, capacity, 1, 0);
    wishes_[&side.peer->node].push_back({job.key, &job, &job});
    side.peer->node.hub.receive(job);
  }
  std::swap(messages.front(), messages[dice_.below(messages.size())]);
  for (const Message& message : messages) {
    if (side.session.claim_short_send(message.size)) {
      side.session.send_short(kChannel, message.tag, pattern(message.seed, message.size).data(),
                              message.size);
      sent_[&side].push_back(message);
    } else {
      send(side, message, 1);
    }
  }
}

void Scenario::send_plainly(Side& side, std::uint64_t tag, std::size_t size) {
  Message message{0, tag, size, ++last_seed_, nullptr};
  if (side.session.claim_short_send(size)) {
    side.session.send_short(0, tag, pattern(message.seed, size).data(), size);
    ++taken_.short_sends;
  } else if (side.session.accumulates(size)) {
    Job& job = make_plain(Kind::kSend, side, taken_.plain_sends);
    job.allocate(dice_, size, 1, message.seed);
    job.size = size;
    job.tag = tag;
    message.job = &job;
    side.session.send_plain(job);
  } else {
    send(side, message, 1);
    return;
  }
  sent_[&side].push_back(message);
}

void Scenario::receive_plainly(Side& side, std::uint64_t tag, std::size_t capacity) {
  const protocol::Selector selector{nullptr, 0, tag, 0};
  if (!side.session.awaits_messages()) {
    receive(side.node, &side, selector, capacity);
    return;
  }
  Job& job = make_plain(Kind::kReceive, side, taken_.plain_receives);
  job.allocate(dice_, capacity, 1, 0);
  job.key.tag = tag;
  wishes_[&side.node].push_back({selector, &job, &job});
  side.session.receive_plain(job);
}

Job& Scenario::make_plain(Kind kind, Side& side, std::uint64_t& count) {
  Job& job = world_.make(kind, &side);
  job.plain = true;
  // What an earlier use may have left in it.
  job.holds = static_cast<std::uint32_t>(dice_.below(2));
  job.serial = dice_.below(100);
  job.key.tag = dice_.below(4);
  job.then = [&job, &count] { count += job.ended_plainly ? 1 : 0; };
  side.node.watched.push_back(&job);
  return job;
}

}  // namespace adverb::simulation
