#include "tools/pair/examine.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <future>

#include "tools/checks/counters.hpp"
#include "tools/host/read.hpp"
#include "tools/pair/compare.hpp"
#include "tools/pair/connection.hpp"

namespace adverb::tools {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// After these no further trial starts.
constexpr auto kTryingTime = 75s;
constexpr auto kLoadingTime = 40s;
// Each direction of a pair gets an equal share of the first, within the other two.
constexpr std::chrono::milliseconds kAllLoads = 16s;
constexpr std::chrono::milliseconds kShortestLoad = 125ms;
constexpr std::chrono::milliseconds kLongestLoad = 500ms;

constexpr std::uint32_t kSmallestMtu = 256;

// Both sides must stop at the same trial.
bool both_have_time(Talk& talk, Clock::time_point deadline) {
  const std::string mine = Clock::now() < deadline ? "go" : "stop";
  return talk.trade(mine) == "go" && mine == "go";
}

void try_pair(Talk& talk, const Hosts& hosts, Trial& trial) {
  std::uint32_t longest = 0;
  const auto attempt = [&](std::uint32_t mtu) {
    Connection connection(talk, port_of(hosts, trial, talk.meeting().side()), mtu);
    longest = connection.sweep();
    return connection.failure();
  };
  trial.tried = true;
  trial.failure = attempt(0);
  const std::uint32_t full = mtu_of(hosts, trial);
  if (!trial.failure || trial.failure->stage < Stage::kConnect) {
    return;
  }
  if (port_of(hosts, trial, Side::kServer).is(topology::Fabric::kIwarp)) {
    trial.largest = longest;
  }
  // Connecting already takes full packets, so only a lower MTU tells a black hole from no path.
  // The full one comes again, so that a passing fault is not taken for either.
  for (std::uint32_t mtu = kSmallestMtu; mtu <= full && !attempt(mtu); mtu *= 2) {
    trial.largest = mtu;
  }
  if (full != 0 && trial.largest == full) {
    trial.largest = 0;
    trial.failure.reset();
  }
}

// A dead pair takes seconds to fail, and most pairs are dead where rails are separate.
void try_pairs(Talk& talk, Examination& result, const Progress& progress) {
  std::vector<Trial*> due;
  for (Trial& trial : result.trials) {
    if (trial.barrier == Barrier::kNone) {
      due.push_back(&trial);
    }
  }
  const std::uint32_t lanes = std::min(result.hosts.server.lanes, result.hosts.client.lanes);
  const auto deadline = Clock::now() + kTryingTime;
  for (std::size_t next = 0; next < due.size() && both_have_time(talk, deadline);) {
    progress(fmt::format("Trying pair {} of {}", next + 1, due.size()));
    std::vector<std::future<void>> running;
    for (std::uint32_t lane = 1; lane <= lanes && next < due.size(); ++lane) {
      running.push_back(std::async(std::launch::async, [&, lane, trial = due[next++]] {
        Talk own(talk.meeting(), lane);
        try_pair(own, result.hosts, *trial);
      }));
    }
    std::ranges::for_each(running, &std::future<void>::get);
  }
}

// One at a time, as pairs share buses and uplinks.
void load_pairs(Talk& talk, Examination& result, const Progress& progress) {
  const auto count = std::ranges::count_if(result.trials, &Trial::works);
  const auto deadline = Clock::now() + kLoadingTime;
  for (int done = 0; Trial & trial : result.trials) {
    if (!trial.works()) {
      continue;
    }
    if (!both_have_time(talk, deadline)) {
      return;
    }
    progress(fmt::format("Measuring pair {} of {}", ++done, count));
    Connection connection(talk, port_of(result.hosts, trial, talk.meeting().side()), 0);
    for (const Side writer : kSides) {
      trial.sent[writer] =
          connection.load(writer, std::clamp(kAllLoads / (2 * count), kShortestLoad, kLongestLoad));
    }
    trial.failure = connection.failure();
    if (trial.failure) {
      trial.failure->stage = Stage::kLoad;  // Even in connecting, since that has worked before.
    }
  }
}

// Pairs that have no path lose all their packets, which says nothing of those that work.
void forget_losses(const Tree& tree, Host& host) {
  for (DeviceFacts& device : host.devices) {
    for (PortFacts& port : device.ports) {
      for (const auto& [name, value] : read_counters(tree, device.name, port.number)) {
        if (std::ranges::count(kLossCounters, name) != 0) {
          port.counters[name] = value;
        }
      }
    }
  }
}

}  // namespace

Report check_own_host(const Case& given) {
  const Report all = check_host(given);
  Report report;
  for (const Finding& finding : all.findings()) {
    report.add(finding);
  }
  for (const NotChecked& check : all.not_checked()) {
    if (!check.why.starts_with("needs a second host")) {
      report.skip(check.id, check.why);
    }
  }
  return report;
}

Examination examine_both(Meeting& meeting, const Patient& patient, const Progress& progress) {
  const auto start = Clock::now();
  const Side side = meeting.side();
  Talk talk(meeting, 0);
  Examination result;
  // Each side goes by what it has sent, which may have been cut, so that both decide alike.
  const std::string summary =
      encode(summarize(patient.host, patient.choice,
                       patient.tree.text("/proc/sys/kernel/random/boot_id").value_or("")));
  result.hosts[side] = decode_summary(summary);
  result.hosts[other(side)] = decode_summary(talk.trade(summary));
  tell_apart(result.hosts);

  result.trials = plan_trials(result.hosts);
  try_pairs(talk, result, progress);
  // The peer's failed trials must be over too.
  (void)talk.trade("");
  forget_losses(patient.tree, patient.host);
  load_pairs(talk, result, progress);
  read_growth(patient.tree, std::chrono::duration<double>(Clock::now() - start).count(),
              patient.host);

  result.own[side] = check_own_host({patient.host, patient.choice, patient.expected});
  result.own[other(side)] = decode_report(talk.trade(encode(result.own[side])));
  meeting.part();
  compare_hosts(result.hosts, result.trials, result.joint);
  judge_trials(result.hosts, result.trials, result.joint);
  return result;
}

}  // namespace adverb::tools
