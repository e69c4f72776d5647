#include "tools/pair/printing.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "tools/cli/json.hpp"
#include "tools/doctor/printing.hpp"

namespace adverb::tools {
namespace {

using Rows = std::vector<std::vector<std::string>>;

// Two such names still fit on a line.
constexpr std::size_t kLongestLabel = 36;

// All three reports as one, with each host's name before its own subjects.
Report merged(const Examination& examination) {
  Report all = examination.joint;
  for (const Side side : kSides) {
    const std::string& name = examination.hosts[side].name;
    const std::vector<NotChecked>& peers = examination.own[other(side)].not_checked();
    for (Finding finding : examination.own[side].findings()) {
      finding.subject = fmt::format("on {}, {}", name, finding.subject);
      all.add(std::move(finding));
    }
    for (const NotChecked& check : examination.own[side].not_checked()) {
      const bool both = std::ranges::count(peers, check.id, &NotChecked::id) != 0;
      all.skip(check.id, both ? check.why : fmt::format("on {}, {}", name, check.why));
    }
  }
  return all;
}

std::string verdict_on(const Examination& examination, const Report& all) {
  const Hosts& hosts = examination.hosts;
  const std::string tally = tally_of(all);
  const auto working = std::ranges::count_if(examination.trials, &Trial::works);
  const auto tried = std::ranges::count_if(examination.trials, &Trial::tried);
  if (working != 0) {
    return fmt::format("RDMA works between {} and {} on {} of {} pair{}: {}.", hosts.server.name,
                       hosts.client.name, working, tried, tried == 1 ? "" : "s", tally);
  }
  if (hosts.server.ports.empty() && hosts.client.ports.empty()) {
    return fmt::format("Neither {} nor {} has a usable RDMA port: {}.", hosts.server.name,
                       hosts.client.name, tally);
  }
  return fmt::format("RDMA does not work between {} and {}: {}.", hosts.server.name,
                     hosts.client.name, tally);
}

std::string cell_of(const Terminal& terminal, const Trial& trial) {
  if (!trial.tried) {
    return "-";
  }
  if (trial.black_hole()) {
    return terminal.paint(Style::kYellow, fmt::format("<={}", trial.largest));
  }
  if (trial.failure) {
    return terminal.paint(Style::kRed, "fails");
  }
  const double gigabits = trial.megabits().value_or(0) / 1000;
  const int decimals = gigabits < 1 ? 3 : 1;
  return terminal.paint(Style::kGreen,
                        trial.megabits() ? fmt::format("{:.{}f}", gigabits, decimals) : "works");
}

// Without ":1" if no port has another number, so that eight columns fit.
std::vector<std::string> labels_of(const Summary& host) {
  const bool plain = std::ranges::all_of(host.ports, [](auto& port) { return port.number == 1; });
  std::vector<std::string> labels;
  for (const PortSummary& port : host.ports) {
    std::string& label = labels.emplace_back(plain ? port.device : port.name());
    if (label.size() > kLongestLabel) {
      std::size_t cut = label.size() - kLongestLabel + 3;
      while (cut < label.size() && (label[cut] & 0xc0) == 0x80) {
        ++cut;  // Not within a character.
      }
      label.replace(0, cut, "...");
    }
  }
  return labels;
}

// The columns go on in further blocks if they do not fit.
std::string in_blocks(const Rows& rows, std::size_t width) {
  const std::string alignment = "l" + std::string(rows[0].size(), 'r');
  const auto block = [&](std::size_t first, std::size_t end) {
    Rows part;
    for (const auto& row : rows) {
      part.push_back({row[0]});
      part.back().insert(part.back().end(), row.begin() + first, row.begin() + end);
    }
    return table(part, alignment);
  };
  const auto fits = [&](const std::string& text) {
    return width_of(text.substr(0, text.find('\n'))) <= width;
  };
  std::string text;
  for (std::size_t first = 1; first < rows[0].size();) {
    std::size_t end = first + 1;
    while (end < rows[0].size() && fits(block(first, end + 1))) {
      ++end;
    }
    text += (text.empty() ? "" : "\n") + block(std::exchange(first, end), end);
  }
  return text;
}

std::string matrix_text(const Terminal& terminal, const Examination& examination) {
  const auto& [hosts, trials, own, joint] = examination;
  if (trials.empty()) {
    return "";
  }
  Rows rows{labels_of(hosts.client)};
  rows[0].insert(rows[0].begin(), "");
  for (const std::string& label : labels_of(hosts.server)) {
    rows.emplace_back(rows[0].size()).front() = label;
  }
  std::string legend;
  for (const Trial& trial : trials) {
    rows.at(trial.ports.server + 1).at(trial.ports.client + 1) = cell_of(terminal, trial);
  }
  if (std::ranges::any_of(trials, &Trial::black_hole)) {
    legend += " <=N: nothing over N bytes passes.";
  }
  if (!std::ranges::all_of(trials, &Trial::tried)) {
    legend += " -: not tried.";
  }
  return "\n" +
         wrap("",
              fmt::format("Gb/s in the slower direction, {} down and {} across.{}",
                          hosts.server.name, hosts.client.name, legend),
              terminal.width) +
         in_blocks(rows, terminal.width);
}

Json unless_zero(double value, double unit = 1) {
  return value > 0 ? Json(std::round(value) / unit) : Json();
}

Json count_json(std::uint32_t value) { return value != 0 ? Json(value) : Json(); }

Json why_not_tried(const Trial& trial) {
  constexpr std::array kWhy{"different fabrics", "different InfiniBand subnets",
                            "no common partition", "no common RoCE version", "time ran out"};
  return trial.tried ? Json() : Json(kWhy.at(static_cast<std::size_t>(trial.barrier)));
}

Json pair_json(const Hosts& hosts, const Trial& trial, Side side) {
  const auto& failure = trial.failure;
  return {{"local", port_of(hosts, trial, side).name()},
          {"peer", port_of(hosts, trial, other(side)).name()},
          {"result", !trial.tried         ? "not_tried"
                     : trial.black_hole() ? "black_hole"
                     : failure            ? "fails"
                                          : "works"},
          {"stage", failure ? Json(name_of(failure->stage)) : Json()},
          {"why", failure ? Json(failure->reason) : why_not_tried(trial)},
          {"mtu", count_json(trial.tried ? mtu_of(hosts, trial) : 0)},
          {"largest_bytes", count_json(trial.largest)},
          {"sent_gbit_per_s", unless_zero(trial.sent[side] * 1000, 1e6)},
          {"received_gbit_per_s", unless_zero(trial.sent[other(side)] * 1000, 1e6)},
          {"link_gbit_per_s", unless_zero(link_rate_of(hosts, trial), 1000)}};
}

Json peer_json(const Summary& peer) {
  Json ports = Json::array();
  for (const PortSummary& port : peer.ports) {
    ports.push_back({{"device", port.device},
                     {"port", port.number},
                     {"fabric", name_of(port.fabric)},
                     {"gbit_per_s", unless_zero(port.megabits, 1000)},
                     {"mtu", count_json(port.mtu)}});
  }
  return {{"host", peer.name}, {"ports", ports}};
}

}  // namespace

bool failed(const Examination& examination) {
  return std::ranges::none_of(examination.trials, &Trial::works) ||
         merged(examination).count(Severity::kError) > 0;
}

std::string examination_text(const Terminal& terminal, const Examination& examination) {
  const Report all = merged(examination);
  return verdict_text(terminal, verdict_on(examination, all), all) +
         matrix_text(terminal, examination) + report_text(terminal, all);
}

void print_examination_json(const Examination& examination, Side side, const Choice& choice) {
  const Hosts& hosts = examination.hosts;
  Json document = report_json(verdict_on(examination, merged(examination)), choice, Report());
  std::multimap<Severity, Json> findings;
  const auto add = [&](const Report& report, const Json& host) {
    Json part = report_json("", choice, report);
    for (std::size_t index = 0; Json & finding : part["findings"]) {
      finding["host"] = host;
      findings.emplace(report.findings().at(index++).severity, finding);
    }
    for (Json& check : part["not_checked"]) {
      check["host"] = host;
      document["not_checked"].push_back(check);
    }
  };
  add(examination.joint, nullptr);
  for (const Side whose : kSides) {
    add(examination.own[whose], hosts[whose].name);
  }
  for (const auto& [severity, finding] : findings) {
    document["findings"].push_back(finding);
  }
  document["host"] = hosts[side].name;
  document["peer"] = peer_json(hosts[other(side)]);
  document["pairs"] = Json::array();
  for (const Trial& trial : examination.trials) {
    document["pairs"].push_back(pair_json(hosts, trial, side));
  }
  print_json(document);
}

}  // namespace adverb::tools
