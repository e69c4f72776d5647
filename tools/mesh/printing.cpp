#include "tools/mesh/printing.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "tools/cli/json.hpp"
#include "tools/doctor/printing.hpp"

namespace adverb::tools::mesh {
namespace {

constexpr std::size_t kMostHostsNamed = 4;

std::string so_many(std::size_t count, const char* noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string hosts_named(const std::vector<std::string>& names, std::size_t of) {
  if (names.size() == of && of > 1) {
    return "every host";
  }
  std::string text;
  for (std::size_t index = 0; index < std::min(names.size(), kMostHostsNamed); ++index) {
    text += (index == 0 ? "" : ", ") + names[index];
  }
  return names.size() <= kMostHostsNamed
             ? text
             : fmt::format("{} and {} more", text, names.size() - kMostHostsNamed);
}

std::string mesh_verdict(const Table& table, const Report& report) {
  return fmt::format("{} of {} work among {} on {}: {}.",
                     std::ranges::count_if(table.trials, &Trial::works),
                     so_many(table.trials.size(), "trial"), so_many(table.ranks, "rank"),
                     so_many(table.nodes.size(), "host"), tally_of(report));
}

std::string way_of(const Trial& trial) {
  if (trial.within_host()) {
    return trial.transport + " within hosts";
  }
  const auto& [one, other] = trial.ends;
  return one.port.empty() ? trial.transport + " between hosts"
                          : one.port + (one.port == other.port ? "" : " to " + other.port);
}

std::string figures_text(const Table& measured) {
  std::map<std::string, std::pair<std::vector<double>, std::vector<double>>> ways;
  for (const Trial& trial : measured.trials) {
    if (trial.works()) {
      auto& [latencies, rates] = ways[way_of(trial)];
      latencies.push_back(trial.latency);
      rates.push_back(trial.slower_megabits() / 1000);
    }
  }
  std::vector<std::vector<std::string>> rows{
      {"Way", "Pairs", "Median us", "Worst us", "Median Gb/s", "Worst Gb/s"}};
  const auto shown = [](double value) { return fmt::format("{:.{}f}", value, value < 1 ? 3 : 1); };
  for (auto& [way, figures] : ways) {
    auto& [latencies, rates] = figures;
    std::ranges::sort(latencies);
    std::ranges::sort(rates);
    rows.push_back({way, std::to_string(rates.size()), shown(latencies[(rates.size() - 1) / 2]),
                    shown(latencies.back()), shown(rates[rates.size() / 2]), shown(rates.front())});
  }
  return ways.empty() ? "" : "\n" + table(rows, "lrrrrr");
}

Json trial_json(const Table& table, const Trial& trial) {
  const auto unless_empty = [](const std::string& text) {
    return text.empty() ? Json() : Json(text);
  };
  const auto if_works = [&](double value) { return trial.works() ? Json(value) : Json(); };
  Json ends = Json::array();
  for (std::size_t side = 0; const End& end : trial.ends) {
    ends.push_back({{"host", table.nodes.at(end.node).name},
                    {"rank", end.rank},
                    {"port", unless_empty(end.port)},
                    {"sent_gbit_per_s", if_works(trial.megabits.at(side++) / 1000)}});
  }
  return {{"ends", ends},
          {"result", trial.works() ? "works" : "fails"},
          {"transport", unless_empty(trial.transport)},
          {"latency_us", if_works(trial.latency)},
          {"why", unless_empty(trial.works() ? trial.refused : trial.failure)}};
}

}  // namespace

Report whole_report(const Table& table) {
  Report report = judge(table);
  std::vector<std::pair<Finding, std::vector<std::string>>> shared;
  std::map<std::tuple<std::string, std::string, std::string>, std::size_t> places;
  for (const Node& node : table.nodes) {
    for (const Finding& finding : node.own.findings()) {
      const auto [place, added] =
          places.try_emplace({finding.id, finding.subject, finding.evidence}, shared.size());
      if (added) {
        shared.emplace_back(finding, std::vector<std::string>());
      }
      shared[place->second].second.push_back(node.name);
    }
    for (const NotChecked& check : node.own.not_checked()) {
      report.skip(check.id, check.why);
    }
  }
  for (auto& [finding, names] : shared) {
    finding.subject = hosts_named(names, table.nodes.size()) + ": " + finding.subject;
    report.add(std::move(finding));
  }
  return report;
}

std::string mesh_text(const Terminal& terminal, const Table& table, const Report& report) {
  return verdict_text(terminal, mesh_verdict(table, report), report) + figures_text(table) +
         report_text(terminal, report);
}

void print_mesh_json(const Table& table, const Report& report) {
  const Choice none;
  Json document = report_json(mesh_verdict(table, report), none, report);
  document.erase("selected");
  document["ranks"] = table.ranks;
  document["hosts"] = Json::array();
  for (const Node& node : table.nodes) {
    Json ports = Json::array();
    for (const PortSummary& port : node.summary.ports) {
      ports.push_back(port.name());
    }
    document["hosts"].push_back({{"host", node.name},
                                 {"ranks", node.ranks},
                                 {"ports", ports},
                                 {"findings", report_json("", none, node.own)["findings"]}});
  }
  document["trials"] = Json::array();
  for (const Trial& trial : table.trials) {
    document["trials"].push_back(trial_json(table, trial));
  }
  document["rounds_left_out"] = table.rounds_left_out;
  print_json(document);
}

}  // namespace adverb::tools::mesh
