#pragma once

#include <map>
#include <vector>

#include "tests/protocol/world.hpp"

namespace adverb::simulation {

/// What may go wrong in a run.
enum class Trouble : std::uint8_t {
  kNone,        ///< Only harmless cancellations. Everything must succeed.
  kFailovers,   ///< Links fail and are replaced. Everything but an atomic must succeed.
  kEndings,     ///< Cuts, aborts, closes and drops. What succeeds must be right.
  kCorruption,  ///< Damaged frames. Everything must still end, within its own memory.
};

/// How often each short cut was taken to its end.
struct ShortCuts {
  std::uint64_t short_sends = 0;
  std::uint64_t plain_sends = 0;
  std::uint64_t plain_receives = 0;
};

/// A random program on every node, checked against what the promises say that it must see.
class Scenario {
 public:
  Scenario(std::uint64_t seed, Trouble trouble, ShortCuts& taken);

  void run();

  /// Receives that ended well, by protocol.
  std::map<int, int> protocols;
  std::uint64_t failovers = 0;

 private:
  struct Message {
    std::uint64_t channel;
    std::uint64_t tag;
    std::uint64_t size;
    std::uint64_t seed;
    const Job* job;       // Null if it left at once.
    bool proved = false;  // A flush or a close has vouched for it.
    bool taken = false;
  };
  // A receive, or a claim and then the receive of its ticket.
  struct Wish {
    protocol::Selector selector;
    const Job* matcher;
    const Job* receiver;
  };
  struct Arena {
    Bytes memory;
    protocol::RemoteKey key;
    std::size_t next_free = 0;
    std::vector<std::uint64_t> counts_seen;
    std::uint64_t counts_unknown = 0;
    std::vector<protocol::Extent> cleared;  // By the target, after a write had ended.
  };

  void act(Side& side);
  void send(Side& side, Message message, std::size_t parts);
  void receive(Node& node, Side* from, protocol::Selector selector, std::size_t capacity);
  void claim(Side& side, protocol::Selector selector);
  void access(Side& side);
  Job& barrier(Side& side, Operation::Kind kind);
  void cancel(Side& side);
  void make_trouble(Side& side);
  void receive_the_rest(Side& side);
  void check_matches(Side& side);
  void check_success(const Job& job) const;
  void check_arena(Arena& arena) const;
  [[nodiscard]] std::size_t random_size(const Side& side);

  // scenario_plain.cpp
  void act_plainly(Side& side);
  void pass_foremost(Side& side);
  void send_plainly(Side& side, std::uint64_t tag, std::size_t size);
  void receive_plainly(Side& side, std::uint64_t tag, std::size_t capacity);
  Job& make_plain(Operation::Kind kind, Side& side, std::uint64_t& count);

  Dice dice_;
  Trouble trouble_;
  Shape shape_;
  ShortCuts& taken_;
  std::map<const Side*, std::vector<Message>> sent_;
  std::map<const Node*, std::list<Wish>> wishes_;
  std::map<const Node*, Arena> arenas_;
  std::map<const Side*, bool> dropped_;
  std::uint64_t last_seed_ = 0;
  World world_;
};

}  // namespace adverb::simulation
