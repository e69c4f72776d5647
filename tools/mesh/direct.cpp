#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "os/text.hpp"
#include "tools/mesh/attempt.hpp"
#include "tools/mesh/roles.hpp"
#include "tools/mesh/schedule.hpp"
#include "tools/pair/meeting.hpp"
#include "tools/pair/wire.hpp"

namespace adverb::tools::mesh {
namespace {

// The share of the time that is kept for trying slow pairs again.
constexpr int kSecondLookShare = 5;

// The ranks that still answer. One that misses a deadline gets no further order.
class Crew {
 public:
  explicit Crew(const Group& group) : group_(group), inbox_(2 * kMostMessageBytes, '\0') {}
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  // An order that is only dropped goes on, and the engine's end would wait for a stopped rank.
  ~Crew() {
    for (auto& [rank, order] : outbox_) {
      order.second.cancel();
    }
  }

  [[nodiscard]] bool has(Rank rank) const { return !lost_.contains(rank); }
  [[nodiscard]] const std::map<Rank, std::string>& lost() const { return lost_; }

  void tell(Rank rank, const Instruction& instruction) {
    if (has(rank)) {
      // If it fails, so does waiting for the answer.
      auto& [bytes, request] = outbox_[rank];
      request.cancel();
      request = {};
      bytes = instruction.bytes();
      request = group_.send(static_cast<int>(rank), kOrderTag, bytes);
    }
  }

  /// Passes the rank's answer to `take`, which may throw to refuse it.
  void hear(Rank rank, Clock::time_point deadline, const std::function<void(std::string)>& take) {
    throw_if_interrupted();
    if (!has(rank)) {
      return;
    }
    try {
      Request answer = group_.recv(static_cast<int>(rank), kAnswerTag, inbox_);
      take(inbox_.substr(0, await_until(answer, deadline).size));
    } catch (const Interrupted&) {
      throw;
    } catch (const std::runtime_error& error) {
      lost_[rank] = one_line(error.what());
    }
  }

 private:
  const Group& group_;
  std::string inbox_;
  std::map<Rank, std::pair<std::string, Request>> outbox_;
  std::map<Rank, std::string> lost_;
};

std::vector<Node> call_roll(Crew& crew, Rank ranks, const Limits& limits) {
  std::vector<Node> nodes;
  std::map<std::string, std::size_t> by_identity;
  std::map<std::string, int> namesakes;
  const auto deadline = Clock::now() + limits.patience();
  for (Rank rank = 0; rank < ranks; ++rank) {
    crew.hear(rank, deadline, [&](std::string bytes) {
      if (const std::string greeting = unpack(bytes, 1)[0]; greeting != kMeshGreeting) {
        throw std::runtime_error(
            fmt::format(R"(it speaks "{}", and rank 0 "{}". Run the same adverb on every host.)",
                        greeting, kMeshGreeting));
      }
      const Fields fields = unpack(std::move(bytes), 3);
      const auto [place, added] = by_identity.try_emplace(fields[2], nodes.size());
      if (added) {
        nodes.push_back({.name = os::printable(fields[1])});
        ++namesakes[nodes.back().name];
      }
      nodes[place->second].ranks.push_back(rank);
    });
  }
  for (Node& node : nodes) {
    if (namesakes[node.name] > 1 || node.name.empty()) {
      node.name += fmt::format("/rank{}", node.ranks.front());
    }
  }
  return nodes;
}

void examine_nodes(Crew& crew, std::vector<Node>& nodes) {
  for (const Node& node : nodes) {
    crew.tell(node.ranks.front(), {Order::kExamine});
  }
  const auto deadline = Clock::now() + kExaminingTime;
  for (Node& node : nodes) {
    crew.hear(node.ranks.front(), deadline, [&](std::string bytes) {
      const Fields fields = unpack(std::move(bytes), 2);
      node.summary = decode_summary(fields[0]);
      node.own = decode_report(fields[1]);
    });
  }
}

void settle(Trial& trial, const std::array<Outcome, 2>& views, const Table& table) {
  // The dialler's error has both sides' reasons.
  const auto& [listener, dialler] = views;
  const std::size_t witness =
      dialler.failure.empty() || (dialler.echo && !listener.failure.empty()) ? 0 : 1;
  const End& end = trial.ends.at(witness);
  const std::string& failure = views.at(witness).failure;
  // The dialler's leaving may overtake its last message, which the listener does not need.
  const bool harmless = witness == 0 && listener.echo && dialler.megabits > 0;
  trial.failure = failure.empty() || harmless ? ""
                                              : fmt::format("Rank {} on {} says: {}", end.rank,
                                                            table.nodes.at(end.node).name, failure);
  trial.transport = dialler.transport;
  trial.refused = dialler.refused;
  trial.tcp_demanded = listener.tcp_demanded || dialler.tcp_demanded;
  trial.latency = std::min(listener.latency, dialler.latency);
  trial.megabits = {listener.megabits, dialler.megabits};
}

// A trial in which a rank is lost says nothing of the way, and has no result.
std::vector<std::optional<Trial>> play(Crew& crew, const std::vector<Trial>& trials,
                                       const Table& table, const Limits& limits) {
  const auto manned = [&](const Trial& trial) {
    return crew.has(trial.ends[0].rank) && crew.has(trial.ends[1].rank);
  };
  std::vector<std::array<Outcome, 2>> views(trials.size());
  std::vector<bool> begun;
  std::ranges::transform(trials, std::back_inserter(begun), manned);
  const auto step = [&](Order order, std::size_t side, std::chrono::milliseconds work) {
    std::vector<std::size_t> asked;
    for (std::size_t index = 0; index < trials.size(); ++index) {
      const std::string& address = views[index][0].address;
      if (begun[index] && (order != Order::kDial || !address.empty())) {
        const End& end = trials[index].ends.at(side);
        crew.tell(end.rank, {order, end.port, address});
        asked.push_back(index);
      }
    }
    const auto deadline = Clock::now() + work + limits.patience();
    for (const std::size_t index : asked) {
      crew.hear(trials[index].ends.at(side).rank, deadline, [&](std::string bytes) {
        views[index].at(side) = Outcome::from(std::move(bytes));
      });
    }
  };
  step(Order::kListen, 0, {});
  step(Order::kDial, 1, kTimeoutsInATrial * limits.timeout);
  step(Order::kCollect, 0, {});
  std::vector<std::optional<Trial>> played(trials.size());
  for (std::size_t index = 0; index < trials.size(); ++index) {
    if (manned(trials[index])) {
      settle(played[index].emplace(trials[index]), views[index], table);
    }
  }
  return played;
}

// A passing load on a host must not make it a suspect, so the better of two results counts.
void look_again(Crew& crew, Table& table, const Limits& limits, Clock::time_point deadline) {
  const std::vector<bool> slow = find_slow(table);
  std::vector<std::size_t> due;
  for (std::size_t index = 0; index < slow.size(); ++index) {
    if (slow[index]) {
      due.push_back(index);
    }
  }
  while (!due.empty() && Clock::now() < deadline) {
    const std::vector<std::size_t> taken = take_round(table.trials, due);
    std::vector<Trial> trials(taken.size());
    std::ranges::transform(taken, trials.begin(), [&](std::size_t at) { return table.trials[at]; });
    for (std::size_t at = 0;
         const std::optional<Trial>& again : play(crew, trials, table, limits)) {
      Trial& trial = table.trials[taken[at++]];
      if (again && again->works() && again->transport == trial.transport) {
        trial.latency = std::min(trial.latency, again->latency);
        trial.megabits = {std::max(trial.megabits[0], again->megabits[0]),
                          std::max(trial.megabits[1], again->megabits[1])};
      }
    }
  }
}

}  // namespace

Table direct(const Group& group, const Limits& limits,
             const std::function<void(const std::string&)>& progress) {
  Crew crew(group);
  Table table{.ranks = group.info().size};
  progress("Checking each host");
  table.nodes = call_roll(crew, table.ranks, limits);
  examine_nodes(crew, table.nodes);

  const Schedule schedule(table.nodes);
  const auto end = Clock::now() + limits.time;
  std::size_t round = 0;
  for (; round < schedule.rounds() &&
         (round == 0 || Clock::now() < end - limits.time / kSecondLookShare);
       ++round) {
    progress(fmt::format("Round {} of {}", round + 1, schedule.rounds()));
    for (std::optional<Trial>& trial : play(crew, schedule.round(round), table, limits)) {
      if (trial) {
        table.trials.push_back(std::move(*trial));
      }
    }
  }
  table.rounds_left_out = schedule.rounds() - round;
  progress("Trying slow pairs again");
  look_again(crew, table, limits, end);
  for (const auto& [rank, why] : crew.lost()) {
    table.losses.push_back({rank, why});
  }
  return table;
}

void dismiss(const Group& group, const Table& table, const Limits& limits, int status) {
  Crew crew(group);
  std::set<Rank> lost;
  for (const Loss& loss : table.losses) {
    lost.insert(loss.rank);
  }
  // One that was only late is told too, but not waited for.
  for (Rank rank = 0; rank < group.info().size; ++rank) {
    crew.tell(rank, {Order::kEnd, "", std::to_string(status)});
  }
  const auto deadline = Clock::now() + limits.patience();
  for (Rank rank = 0; rank < group.info().size; ++rank) {
    if (!lost.contains(rank)) {
      crew.hear(rank, deadline, [](const std::string& /*nothing*/) {});
    }
  }
}

}  // namespace adverb::tools::mesh
