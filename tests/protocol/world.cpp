#include "tests/protocol/world.hpp"

#include <gtest/gtest.h>

namespace adverb::simulation {

Shape Shape::random(Dice& dice) {
  Shape shape;
  shape.peers = dice.among({1, 1, 2, 4});
  link::Traits& traits = shape.traits;
  traits.frame_bytes = dice.among({1024, 1500, 8192, 32768});
  traits.floor = dice.among({4, 4, 5, 32});
  traits.pool_frames = dice.among({0, 1, 8, 40, 256});
  traits.rendezvous_from = dice.among({512, 4096, 20000});
  switch (dice.below(4)) {
    case 0:
      traits.attachments = true;
      break;
    case 1:
      shape.registers = traits.atomics = true;
      traits.bounce_bytes = 256;
      [[fallthrough]];
    case 2:
      traits.max_transfer = dice.among({1000, 1 << 30});
      break;
    default:
      break;
  }
  if (dice.percent(25)) {
    shape.limits.rendezvous_from = dice.among<std::uint64_t>({0, ~std::uint64_t{0}});
  }
  shape.limits.unmatched_per_peer = dice.among({0, 2000, 50000, 1 << 24});
  shape.limits.unmatched_total = dice.among({10000, 1 << 24});
  shape.denial_percent = dice.among({0, 5, 40});
  shape.refusal_percent = dice.among({0, 0, 30});
  return shape;
}

Side::Side(Node& owner, Dice& dice, const link::Traits& traits, unsigned denial_percent)
    : node(owner), link(dice, traits, denial_percent), session(node.hub, *this, link, "peer") {}

Node::Node(Dice& dice, const Shape& shape, std::uint32_t id)
    : domain(shape.registers ? std::make_shared<MemoryDomain>(dice, id, shape.refusal_percent)
                             : nullptr),
      hub(shape.limits, regions, id * 0xd1342543de82ef95) {}

Bytes pattern(std::uint64_t seed, std::size_t size) {
  Bytes bytes((size + 7) / 8 * 8);
  for (std::size_t at = 0; at < size; at += 8) {
    const std::uint64_t word = ((seed << 32) + at + 1) * 0x9e3779b97f4a7c15 + seed;
    std::memcpy(&bytes[at], &word, sizeof word);
  }
  bytes.resize(size);
  return bytes;
}

void Job::allocate(Dice& dice, std::size_t length, std::size_t parts, std::uint64_t seed,
                   std::uint64_t place) {
  const Bytes all = pattern(seed, length);
  const bool in_pieces = parts > 1 || kind >= Kind::kWrite;
  for (std::size_t at = 0; parts != 0; --parts) {
    const std::size_t left = length - at;
    const std::size_t part = parts == 1 ? left : dice.below(std::min(left, 3 * left / parts) + 1);
    Bytes& bytes = memory.emplace_back(all.data() + at, all.data() + at + part);
    if (in_pieces) {
      payload.append(bytes.data(), part, place + at);
    } else {
      payload.assign(bytes.data(), part);
    }
    at += part;
  }
}

World::World(Dice& dice, const Shape& shape) : dice_(dice), shape_(shape) {
  const auto add_side = [&](Node& node, const Node& other) -> Side& {
    link::Traits traits = shape.traits;
    traits.pool = &node;
    traits.domain = node.domain;
    traits.peer_domain = other.domain ? other.domain->id() : 0;
    return node.sides.emplace_back(node, dice, traits, shape.denial_percent);
  };
  Node& middle = nodes.emplace_back(dice, shape, 1);
  while (nodes.size() <= shape.peers) {
    Node& outer = nodes.emplace_back(dice, shape, nodes.size() + 1);
    Side& a = add_side(middle, outer);
    Side& b = add_side(outer, middle);
    a.peer = &b;
    b.peer = &a;
    MemoryLink::join(a.link, b.link);
  }
}

// Whatever has happened, everything must end and be given back.
World::~World() {
  for (Side& side : nodes.front().sides) {
    side.link.cut();
  }
  settle();
  for (Node& node : nodes) {
    node.hub.fail_receives(node.hub.matcher.any_source_receives(), protocol::cancelled_error());
    step(node);
    for (Side& side : node.sides) {
      EXPECT_TRUE(side.session.stopped());
      EXPECT_LE(side.events, 1);
      side.session.drop();
    }
    node.hub.exposures.clear();
    EXPECT_EQ(node.hub.matcher.held_bytes(), 0U);
    EXPECT_EQ(node.domain ? node.domain->registered() : 0, 0U);
    for (const auto& [key, pool] : node.hub.pools) {
      EXPECT_EQ(pool.available, shape_.traits.pool_frames);
    }
  }
  for (const Job& job : jobs) {
    EXPECT_EQ(job.ends, 1) << "an operation of kind " << static_cast<int>(job.kind);
  }
}

Side& World::centre(std::size_t peer) {
  return *std::next(nodes.front().sides.begin(), static_cast<std::ptrdiff_t>(peer));
}

Job& World::make(Operation::Kind kind, Side* side) {
  Job& job = jobs.emplace_back(kind);
  job.size = Job::kUnmatched;
  if (side != nullptr) {
    side->session.bind(job);
  }
  return job;
}

Job& World::send(Side& side, std::uint64_t tag, std::size_t size) {
  Job& job = make(Operation::Kind::kSend, &side);
  job.tag = tag;
  job.allocate(dice_, size, 1, tag);
  side.session.send(job, false);
  return job;
}

Job& World::receive(Side& side, std::uint64_t tag, std::size_t size) {
  Job& job = make(Operation::Kind::kReceive, &side);
  job.key.tag = tag;
  job.allocate(dice_, size, 1, ~tag);
  side.node.hub.receive(job);
  return job;
}

bool World::step(Node& node) {
  node.hub.begin_round();
  bool worked = node.hub.service();
  std::size_t borrowed = 0;
  for (Side& side : node.sides) {
    borrowed +=
        std::max<std::size_t>(side.link.unread(), shape_.traits.floor) - shape_.traits.floor;
  }
  EXPECT_TRUE(!shape_.honest || borrowed <= shape_.traits.pool_frames)
      << "more frames in flight than buffers posted";
  for (Side& side : node.sides) {
    worked |= side.link.poll();
  }
  worked |= node.hub.service();
  while (!node.hub.ended.empty()) {
    worked = true;
    auto& job = static_cast<Job&>(protocol::pop(node.hub.ended));
    ++job.ends;
    for (Bytes& bytes : job.memory) {
      if (job.kind != Operation::Kind::kSend) {
        job.contents.insert(job.contents.end(), bytes.begin(), bytes.end());
      }
      std::ranges::fill(bytes, std::byte{0xdd});
    }
    job.memory.clear();
    if (job.then) {
      job.then();
    }
  }
  return worked;
}

void World::settle() {
  // Far beyond any honest run, so that a livelock fails and does not hang.
  for (int rounds = 0; rounds < 2'000'000; ++rounds) {
    bool worked = false;
    for (Node& node : nodes) {
      worked |= step(node);
    }
    if (!worked) {
      return;
    }
  }
  ADD_FAILURE() << "the sessions never fall silent";
}

}  // namespace adverb::simulation
