#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "tools/pair/compare.hpp"

namespace adverb::tools {
namespace {

using topology::Fabric;
using Pairs = std::vector<const Trial*>;

// Headers, and the 8b/10b coding of old links, cost up to a third of the rate.
constexpr double kLeastShare = 0.6;

// The ports, in groups that traffic joins.
class Islands {
 public:
  Islands(const Hosts& hosts, std::span<const Trial> trials)
      : offset_(hosts.server.ports.size()), island_(offset_ + hosts.client.ports.size()) {
    std::iota(island_.begin(), island_.end(), 0);
    for (const Trial& trial : trials) {
      if (trial.reaches()) {
        std::ranges::replace(island_, of(trial, Side::kClient), of(trial, Side::kServer));
      }
    }
  }

  [[nodiscard]] std::size_t of(const Trial& trial, Side side) const {
    return island_.at(trial.ports[side] + (side == Side::kClient ? offset_ : 0));
  }
  /// That side's port reaches none of the peer's.
  [[nodiscard]] bool alone(const Trial& trial, Side side) const {
    return std::ranges::count(island_, of(trial, side)) == 1;
  }

 private:
  std::size_t offset_;
  std::vector<std::size_t> island_;
};

std::string subject_of(const Hosts& hosts, const Pairs& pairs) {
  const std::size_t more = pairs.size() - 1;
  return name_of(hosts, *pairs[0]) +
         (more == 0 ? "" : fmt::format(", and {} more pair{}", more, more == 1 ? "" : "s"));
}

std::string where_it_stopped(const Hosts& hosts, const Trial& trial) {
  constexpr std::array kDoing{"setting up", "meeting over TCP",
                              "connecting queue pairs and reading 8 KiB",
                              "sending checked messages", "under load"};
  const Failure& failure = *trial.failure;
  return fmt::format("It stopped {}{}. {} says: {}", failure.stage == Stage::kLoad ? "" : "at ",
                     kDoing.at(static_cast<std::size_t>(failure.stage)), hosts[failure.side].name,
                     failure.reason);
}

Finding unreachable(const Hosts& hosts, const Pairs& pairs, Severity severity,
                    const std::string& preface) {
  const Trial& trial = *pairs[0];
  const Stage stage = trial.failure->stage;
  const PortSummary& port = port_of(hosts, trial, Side::kClient);
  Finding finding{.id = "rail-unreachable",
                  .severity = severity,
                  .subject = subject_of(hosts, pairs),
                  .evidence = preface + where_it_stopped(hosts, trial),
                  .live = true};
  if (stage == Stage::kOpen) {
    finding.fix = "Mend that on the host that says it.";
  } else if (stage == Stage::kMeet) {
    finding.fix = fmt::format(
        "Each trial meets on a further TCP port. Let {} reach those of {} through the firewall, or "
        "set ADVERB_PORTS to a range that is open.",
        hosts.client.name, hosts.server.name);
  } else if (stage != Stage::kConnect) {
    finding.fix = "Look for errors and loss on the path, and in both kernel logs.";
    finding.commands = {"adverb watch"};
  } else if (port.is(Fabric::kInfiniBand)) {
    finding.fix =
        "Check that both ports are cabled to one fabric, or leave them out with "
        "ADVERB_DEVICE.";
    finding.commands = {"sudo iblinkinfo"};
  } else {
    finding.fix = fmt::format(
        "Check the cables, VLANs and routes{}, or leave the ports out with "
        "ADVERB_DEVICE.",
        port.is(Fabric::kRoce) ? ", and that UDP port 4791 passes" : "");
  }
  return finding;
}

void judge_failures(const Hosts& hosts, std::span<const Trial> trials, Severity weight,
                    Report& report) {
  const Islands islands(hosts, trials);
  Both<std::set<std::size_t>> named;
  Pairs separate;
  std::map<Stage, Pairs> broken;
  for (const Trial& trial : trials) {
    if (!trial.failure || trial.black_hole()) {
      continue;
    }
    if (trial.failure->stage != Stage::kConnect) {
      broken[trial.failure->stage].push_back(&trial);
    } else if (islands.alone(trial, Side::kServer) || islands.alone(trial, Side::kClient)) {
      // Its likeliest partner comes first, and stands for all its pairs.
      std::string preface;
      for (const Side side : kSides) {
        if (islands.alone(trial, side) && named[side].insert(trial.ports[side]).second) {
          preface += fmt::format("{} {} reaches no port of {}. ", hosts[side].name,
                                 port_of(hosts, trial, side).name(), hosts[other(side)].name);
        }
      }
      if (!preface.empty()) {
        report.add(unreachable(hosts, {&trial}, weight, preface));
      }
    } else {
      const bool apart = islands.of(trial, Side::kServer) != islands.of(trial, Side::kClient);
      (apart && !share_ip_subnet(hosts, trial) ? separate : broken[Stage::kConnect])
          .push_back(&trial);
    }
  }
  for (const auto& [stage, pairs] : broken) {
    report.add(unreachable(hosts, pairs, weight, ""));
  }
  if (!separate.empty()) {
    Finding finding =
        unreachable(hosts, separate, Severity::kInfo,
                    "The rails are separate, and each of these ports has a partner. ");
    finding.fix =
        "None for Adverb. Keep other libraries on one rail (NCCL_CROSS_NIC=0), or join the rails.";
    finding.commands.clear();
    report.add(std::move(finding));
  }
}

void judge_black_holes(const Hosts& hosts, std::span<const Trial> trials, Severity weight,
                       Report& report) {
  std::map<std::pair<std::uint32_t, std::uint32_t>, Pairs> alike;
  for (const Trial& trial : trials) {
    if (trial.black_hole()) {
      alike[{trial.largest, mtu_of(hosts, trial)}].push_back(&trial);
    }
  }
  for (const auto& [sizes, pairs] : alike) {
    const auto [largest, mtu] = sizes;
    Finding finding{.id = "mtu-mismatch",
                    .severity = weight,
                    .subject = subject_of(hosts, pairs),
                    .fix = "Give every switch and router on the path the hosts' MTU.",
                    .live = true};
    if (mtu == 0) {
      finding.evidence = fmt::format("The largest message that passes has {} bytes. ", largest);
    } else {
      finding.evidence = fmt::format(
          "The path drops large packets: the largest MTU that passes is "
          "{}, and the ports use {}. ",
          largest, mtu);
      finding.fix += " Until then, on both hosts:";
      finding.commands = {fmt::format("export ADVERB_MTU={}", largest)};
    }
    finding.evidence += where_it_stopped(hosts, *pairs[0]);
    report.add(std::move(finding));
  }
}

void judge_rates(const Hosts& hosts, std::span<const Trial> trials, Report& report) {
  const auto share = [&](const Trial* trial) {
    return *trial->megabits() / link_rate_of(hosts, *trial);
  };
  Pairs slow;
  for (const Trial& trial : trials) {
    if (!trial.works()) {
      continue;
    }
    if (!trial.megabits()) {
      report.skip("link-rate-low", "time ran out; choose fewer ports with ADVERB_DEVICE");
    } else if (one_machine(hosts)) {
      report.skip("link-rate-low", "both sides are on one machine");
    } else if (link_rate_of(hosts, trial) == 0) {
      report.skip("link-rate-low", "a device is software, or its link's rate is unknown");
    } else if (share(&trial) < kLeastShare) {
      slow.push_back(&trial);
    }
  }
  if (slow.empty()) {
    return;
  }
  std::ranges::stable_sort(slow, {}, share);
  const Trial& worst = *slow[0];
  report.add(
      {.id = "link-rate-low",
       .severity = Severity::kWarning,
       .subject = subject_of(hosts, slow),
       .evidence = fmt::format(
           "Writes reach {} from {} and {} from {}. That is {:.0f}% of the slower link's {}.",
           show_rate(worst.sent.server), hosts.server.name, show_rate(worst.sent.client),
           hosts.client.name, 100 * share(&worst), show_rate(link_rate_of(hosts, worst))),
       .fix = "Look for a narrow PCIe link, a far NUMA node, packet loss, a slow link "
              "between switches, or another job's traffic.",
       .live = true});
}

}  // namespace

void judge_trials(const Hosts& hosts, std::span<const Trial> trials, Report& report) {
  const bool works = std::ranges::any_of(trials, &Trial::works);
  const Severity weight = works ? Severity::kWarning : Severity::kError;
  judge_black_holes(hosts, trials, weight, report);
  judge_failures(hosts, trials, weight, report);
  judge_rates(hosts, trials, report);
  if (std::ranges::any_of(trials, [](const Trial& trial) {
        return trial.barrier == Barrier::kNone && !trial.tried;
      })) {
    report.skip("rail-unreachable", "time ran out; choose fewer ports with ADVERB_DEVICE");
  }
  if (!works) {
    report.add({.id = "tcp-fallback",
                .severity = Severity::kWarning,
                .subject = fmt::format("{} and {}", hosts.server.name, hosts.client.name),
                .evidence = "TCP works between them and RDMA does not, so jobs move their data by "
                            "TCP, often without a word.",
                .fix = "Mend the errors. To make Adverb fail instead of falling back:",
                .commands = {"export ADVERB_TRANSPORT=verbs"},
                .live = true});
  }
}

}  // namespace adverb::tools
