#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <tuple>

#include "tools/cli/terminal.hpp"
#include "tools/mesh/blame.hpp"

namespace adverb::tools::mesh {
namespace {

// Of what others reach. A link of half the width or rate must show. Within a host, the distance
// between the ranks' cores and memory alone makes much difference.
constexpr double kLeastBetween = 0.6;
constexpr double kLeastWithin = 0.25;
// More switches on the way, or a core that has slept, cost a few microseconds.
constexpr double kLatencyFactor = 3;
constexpr double kLatencyMargin = 10;
// Of one kind. More would bury the rest of the report.
constexpr std::size_t kMostNamed = 16;

// The faster end's link counts, so that a degraded one is set against its healthy peers.
using Kind = std::tuple<bool, bool, std::string, std::uint32_t>;

Kind kind_of(const Trial& trial) {
  return {trial.within_host(), trial.ends[0].port.empty(), trial.transport,
          std::max(trial.ends[0].link_megabits, trial.ends[1].link_megabits)};
}

// Where ports are tried one by one, they tell more of speed than their sum does.
bool shows_speed(const Table& table, const Trial& trial) {
  const auto sums_ports = [&](const End& end) {
    return end.port.empty() && table.nodes.at(end.node).summary.ports.size() > 1;
  };
  return trial.works() && (trial.within_host() || trial.transport != "verbs" ||
                           std::ranges::none_of(trial.ends, sums_ports));
}

// What the better quarter reaches: with three hosts, one that is slow spoils the median.
struct Norm {
  double megabits = 0;
  double latency = 0;
};

std::map<Kind, Norm> norms_of(const Table& table) {
  std::map<Kind, std::pair<std::vector<double>, std::vector<double>>> samples;
  for (const Trial& trial : table.trials) {
    if (shows_speed(table, trial)) {
      auto& [rates, latencies] = samples[kind_of(trial)];
      rates.push_back(trial.slower_megabits());
      latencies.push_back(trial.latency);
    }
  }
  std::map<Kind, Norm> norms;
  for (auto& [kind, sample] : samples) {
    auto& [rates, latencies] = sample;
    std::ranges::sort(rates, std::greater());
    std::ranges::sort(latencies);
    const std::size_t quarter = (rates.size() - 1) / 4;
    norms[kind] = {rates[quarter], latencies[quarter]};
  }
  return norms;
}

bool is_slow(const Trial& trial, const Norm& norm) {
  return trial.slower_megabits() <
             norm.megabits * (trial.within_host() ? kLeastWithin : kLeastBetween) ||
         trial.latency > (norm.latency * kLatencyFactor) + kLatencyMargin;
}

class Verdicts {
 public:
  explicit Verdicts(const Table& table) : table_(table), norms_(norms_of(table)) {}

  Report all() {
    losses();
    each_blame([](const Trial& trial) { return std::optional(!trial.works()); },
               &Verdicts::unreachable);
    each_blame(
        [](const Trial& trial) {
          const bool could = trial.works() && trial.ends[0].port.empty() && !trial.tcp_demanded;
          return could ? std::optional(trial.transport == "tcp") : std::nullopt;
        },
        &Verdicts::fallback);
    each_blame(
        [&](const Trial& trial) {
          return shows_speed(table_, trial)
                     ? std::optional(is_slow(trial, norms_.at(kind_of(trial))))
                     : std::nullopt;
        },
        &Verdicts::slow);
    link_rates();
    gaps();
    return std::move(report_);
  }

 private:
  // `mark` says whether a trial has the fault, or nothing if it cannot show it.
  void each_blame(const std::function<std::optional<bool>(const Trial&)>& mark,
                  Finding (Verdicts::*describe)(const Blame&) const) {
    std::map<std::pair<bool, bool>, std::vector<Mark>> alike;
    for (const Trial& trial : table_.trials) {
      if (const std::optional<bool> bad = mark(trial)) {
        alike[{trial.within_host(), !trial.ends[0].port.empty()}].push_back({&trial, *bad});
      }
    }
    for (const auto& [kind, marks] : alike) {
      for (const Blame& found : blame(table_, marks)) {
        add((this->*describe)(found));
      }
    }
  }

  void add(Finding finding) {
    std::set<std::string>& subjects = named_[finding.id];
    if (subjects.insert(finding.subject).second && subjects.size() <= kMostNamed) {
      finding.live = true;
      report_.add(std::move(finding));
    }
  }

  static std::string id_of(const Blame& found, const char* fault) {
    constexpr std::array kScopes{"mesh", "host", "port", "pair"};
    return fmt::format("{}-{}", kScopes.at(static_cast<std::size_t>(found.scope)), fault);
  }

  // "3 of its 3 trials fail. Between a and b: ", or nothing for a single pair.
  [[nodiscard]] std::string preface(const Blame& found, const char* fault) const {
    return found.scope == Blame::Scope::kPair
               ? ""
               : fmt::format("{} of {} trials {}, such as that of {}. ", found.bad.size(),
                             found.tried, fault, pair_name(table_, *found.bad.front()));
  }

  // The doctor of two hosts also tries other MTUs and partners.
  void refer(Finding& finding, const Trial& trial) const {
    const auto has_ports = [&](const End& end) { return !node_at(end).summary.ports.empty(); };
    if (!trial.within_host() && std::ranges::all_of(trial.ends, has_ports)) {
      finding.fix += fmt::format(" For the cause, run `adverb doctor --listen` on {}, and on {}:",
                                 node_at(trial.ends[0]).name, node_at(trial.ends[1]).name);
      finding.commands = {"adverb doctor " + shell_word(node_at(trial.ends[0]).summary.name)};
    }
  }

  [[nodiscard]] Finding unreachable(const Blame& found) const {
    const Trial& trial = *found.bad.front();
    // A job loses only speed with a port, as long as its host has another.
    const bool spare = !trial.ends[0].port.empty() && found.scope >= Blame::Scope::kPort;
    Finding finding{.id = id_of(found, "unreachable"),
                    .severity = spare ? Severity::kWarning : Severity::kError,
                    .subject = found.subject,
                    .evidence = preface(found, "fail") + trial.failure,
                    .fix = trial.within_host()
                               ? "Mend what the ranks say, or leave the host out of the job."
                           : spare ? "Check the cable and the switch, or leave the port out with "
                                     "ADVERB_DEVICE."
                                   : "Check the cables, the routes and the firewall, or leave the "
                                     "host out of the job."};
    refer(finding, trial);
    return finding;
  }

  [[nodiscard]] Finding fallback(const Blame& found) const {
    const Trial& trial = *found.bad.front();
    const auto has_ports = [&](const End& end) { return !node_at(end).summary.ports.empty(); };
    // A host without a port has an error of its own.
    const bool broken = !trial.within_host() && std::ranges::all_of(trial.ends, has_ports);
    Finding finding{.id = "tcp-fallback",
                    .severity = broken ? Severity::kError : Severity::kWarning,
                    .subject = found.subject,
                    .evidence = fmt::format("{}A job would move its data by TCP. {}",
                                            preface(found, "fall back"), trial.refused),
                    .fix = "Mend what refused the better transports."};
    refer(finding, trial);
    return finding;
  }

  [[nodiscard]] Finding slow(const Blame& found) const {
    const Trial& trial = *found.bad.front();
    const Norm& norm = norms_.at(kind_of(trial));
    const End& sender = trial.ends.at(trial.megabits[0] <= trial.megabits[1] ? 0 : 1);
    Finding finding{
        .id = id_of(found, "slow"),
        .severity = Severity::kWarning,
        .subject = found.subject,
        .evidence = fmt::format(
            "{}The pair takes {:.1f} us, and reaches {} from {}. Others like it take {:.1f} us, "
            "and "
            "reach {}.",
            preface(found, "are slow"), trial.latency, show_rate(trial.slower_megabits()),
            trial.within_host() ? fmt::format("rank {}", sender.rank) : node_at(sender).name,
            norm.latency, show_rate(norm.megabits)),
        .fix = trial.within_host()
                   ? "Look for ranks that share a core, and for other work on the host."
               : found.scope == Blame::Scope::kPair
                   ? "Look for a slow or lossy link between their switches, or other traffic."
                   : "Look for a degraded link, a narrow PCIe link, a far NUMA node, packet loss "
                     "or other work there."};
    refer(finding, trial);
    return finding;
  }

  // If all are slow, none stands out.
  void link_rates() {
    for (const auto& [kind, norm] : norms_) {
      const auto& [within, whole, transport, link] = kind;
      if (transport == "verbs" && norm.megabits < kLeastBetween * link) {
        add({.id = "link-rate-low",
             .severity = Severity::kWarning,
             .subject = "all links of " + show_rate(link),
             .evidence = fmt::format("Even the better pairs reach only {}, while every host sends.",
                                     show_rate(norm.megabits)),
             .fix = "Look for narrow PCIe links, ranks that are pinned far from their cards, or "
                    "too few links between switches."});
      }
    }
  }

  void losses() {
    for (const Loss& loss : table_.losses) {
      const auto node = std::ranges::find_if(table_.nodes, [&](const Node& each) {
        return std::ranges::count(each.ranks, loss.rank);
      });
      const bool known = node != table_.nodes.end();
      add({.id = "rank-lost",
           .severity = Severity::kError,
           .subject = fmt::format("rank {}{}", loss.rank, known ? " on " + node->name : ""),
           .evidence = fmt::format("It {} rank 0: {}",
                                   known ? "stopped answering" : "never reached", loss.why),
           .fix = table_.losses.size() + 1 == table_.ranks && table_.ranks > 2
                      ? "No rank answers, so look at rank 0's host first, and at its firewall."
                      : "See the launcher's output and that host's kernel log. If the rank lives, "
                        "let TCP pass between the hosts, or choose --control-interface."});
    }
  }

  void gaps() {
    for (const auto& [id, subjects] : named_) {
      if (subjects.size() > kMostNamed) {
        report_.skip(id, fmt::format("{} more are not named; --json has every trial",
                                     subjects.size() - kMostNamed));
      }
    }
    if (table_.rounds_left_out != 0) {
      const std::string why =
          fmt::format("time ran out with {} round{} left; raise --time", table_.rounds_left_out,
                      table_.rounds_left_out == 1 ? "" : "s");
      report_.skip("pair-unreachable", why);
      report_.skip("pair-slow", why);
    }
    if (table_.nodes.size() < 3) {
      report_.skip("host-slow", "needs three hosts to compare");
    }
  }

  [[nodiscard]] const Node& node_at(const End& end) const { return table_.nodes.at(end.node); }

  const Table& table_;
  std::map<Kind, Norm> norms_;
  std::map<std::string, std::set<std::string>> named_;
  Report report_;
};

}  // namespace

std::vector<bool> find_slow(const Table& table) {
  const std::map<Kind, Norm> norms = norms_of(table);
  std::vector<bool> slow;
  slow.reserve(table.trials.size());
  for (const Trial& trial : table.trials) {
    slow.push_back(shows_speed(table, trial) && is_slow(trial, norms.at(kind_of(trial))));
  }
  return slow;
}

Report judge(const Table& table) { return Verdicts(table).all(); }

}  // namespace adverb::tools::mesh
