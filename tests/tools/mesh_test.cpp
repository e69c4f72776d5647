// The schedule of the doctor's mesh, and its verdicts on tables that are made up.
#include <gtest/gtest.h>

#include <functional>
#include <map>
#include <set>

#include "tools/mesh/printing.hpp"
#include "tools/mesh/schedule.hpp"

namespace adverb::tools::mesh {
namespace {

using Lines = std::vector<std::string>;
using Which = std::function<bool(const Trial&)>;

// Every trial of the first `rounds`, healthy, with figures that differ by a tenth.
Table healthy(std::size_t hosts, std::size_t ports = 1, Rank each = 1, std::size_t rounds = 9999) {
  Table table;
  for (std::size_t host = 0; host < hosts; ++host) {
    Node& node = table.nodes.emplace_back(Node{.name = "n"});
    node.summary.name = node.name += std::to_string(host);
    while (node.ranks.size() < each) {
      node.ranks.push_back(table.ranks++);
    }
    for (std::size_t port = 0; port < ports; ++port) {
      node.summary.ports.push_back({.device = "ib" + std::to_string(port), .megabits = 100'000});
    }
  }
  const Schedule schedule(table.nodes);
  for (std::size_t round = 0; round < std::min(rounds, schedule.rounds()); ++round) {
    for (Trial trial : schedule.round(round)) {
      const double noise = 1 - (0.025 * static_cast<double>(table.trials.size() % 5));
      const double rate = (trial.within_host() ? 400'000 : 95'000) * noise;
      trial.transport = trial.within_host() ? "shm" : "verbs";
      trial.latency = (trial.within_host() ? 0.1 : 2) / noise;
      trial.megabits = {rate, rate};
      table.trials.push_back(trial);
    }
  }
  return table;
}

Which at(std::size_t node, const char* port = nullptr) {
  return [=](const Trial& trial) {
    return !trial.within_host() && std::ranges::any_of(trial.ends, [&](const End& end) {
      return end.node == node && (port == nullptr || end.port == port);
    });
  };
}

Which between(Rank one, Rank other) {
  return
      [=](const Trial& trial) { return trial.ends[0].rank == one && trial.ends[1].rank == other; };
}

bool every(const Trial& /*trial*/) { return true; }
void cut(Trial& trial) { trial = {.ends = trial.ends, .failure = "no route."}; }
void halve(Trial& trial) { trial.megabits[1] /= 2; }
void crawl(Trial& trial) { trial.megabits[0] /= 10; }
void delay(Trial& trial) { trial.latency += 50; }
void fall_back(Trial& trial) {
  trial.transport = "tcp";
  trial.refused = "verbs: the port is down.";
  trial.megabits = {900, 900};
}

Table with(Table table, const Which& which, const std::function<void(Trial&)>& fault) {
  for (Trial& trial : table.trials) {
    if (which(trial)) {
      fault(trial);
    }
  }
  return table;
}

Lines lines_of(const Report& report) {
  Lines lines;
  for (const Finding& finding : report.findings()) {
    lines.push_back(std::string(name_of(finding.severity)) + " " + finding.id + " " +
                    finding.subject);
  }
  return lines;
}

Lines verdicts(const Table& table) { return lines_of(judge(table)); }

TEST(MeshSchedule, EveryPairMeetsOnceOnEachWayAndNoRankTwiceInARound) {
  for (const std::size_t ports : {0, 1, 3}) {
    for (std::size_t hosts = 1; hosts <= 9; ++hosts) {
      const auto each = static_cast<Rank>(1 + (hosts % 5));
      const Table table = healthy(hosts, ports, each);
      const Schedule schedule(table.nodes);
      const std::size_t ways = ports > 1 ? ports + 1 : 1;
      std::set<std::tuple<Rank, Rank, std::string>> met;
      for (std::size_t round = 0; round < schedule.rounds(); ++round) {
        std::set<Rank> busy;
        for (const Trial& trial : schedule.round(round)) {
          const auto& [one, other] = trial.ends;
          EXPECT_TRUE(busy.insert(one.rank).second && busy.insert(other.rank).second);
          EXPECT_LT(one.rank, other.rank);
          EXPECT_EQ(one.port, other.port);
          EXPECT_TRUE(met.emplace(one.rank, other.rank, one.port).second);
        }
      }
      EXPECT_EQ(met.size(), (ways * hosts * (hosts - 1) / 2) + (hosts * each * (each - 1) / 2));
      EXPECT_LE(schedule.rounds(), (ways * hosts) + each);
    }
  }
}

TEST(MeshSchedule, PortsArePairedOnlyWithinTheirFabric) {
  Table table = healthy(2, 2);
  table.nodes[0].summary.ports[0].fabric = topology::Fabric::kRoce;
  table.nodes[1].summary.ports[1].fabric = topology::Fabric::kRoce;
  const Schedule schedule(table.nodes);
  EXPECT_EQ(schedule.round(1).at(0).ends[1].port, "ib1:1");
  EXPECT_EQ(schedule.round(2).at(0).ends[1].port, "ib0:1");
}

TEST(MeshSchedule, SecondLookGivesNoHostTwoTrialsAtOnce) {
  const Table table = healthy(4);
  std::vector<std::size_t> due{0, 2, 1, 4};
  EXPECT_EQ(take_round(table.trials, due), (std::vector<std::size_t>{0, 1}));
  EXPECT_EQ(due, (std::vector<std::size_t>{2, 4}));
}

TEST(MeshVerdict, HealthyJobsHaveNoFinding) {
  for (std::size_t hosts = 1; hosts <= 9; ++hosts) {
    for (const std::size_t ports : {1, 2, 4}) {
      EXPECT_EQ(verdicts(healthy(hosts, ports, 3)), Lines());
    }
  }
}

TEST(MeshVerdict, EachHostIsFoundAndItsPartnersAreNot) {
  for (std::size_t hosts = 3; hosts <= 8; ++hosts) {
    for (std::size_t host = 0; host < hosts; ++host) {
      for (const std::size_t ports : {1, 2}) {
        const Table table = healthy(hosts, ports, 2);
        const std::string& name = table.nodes[host].name;
        EXPECT_EQ(verdicts(with(table, at(host), cut)), Lines{"error host-unreachable " + name});
        EXPECT_EQ(verdicts(with(table, at(host), halve)), Lines{"warning host-slow " + name});
        EXPECT_EQ(verdicts(with(table, at(host), delay)), Lines{"warning host-slow " + name});
        EXPECT_EQ(verdicts(with(table, at(host, ""), fall_back)),
                  Lines{"error tcp-fallback " + name});
      }
    }
  }
}

TEST(MeshVerdict, PortsAreBlamedWhileTheirHostHasAGoodOne) {
  for (std::size_t hosts = 3; hosts <= 6; ++hosts) {
    const Table table = healthy(hosts, 3);
    const Table dead = with(table, at(1, "ib2:1"), cut);
    EXPECT_EQ(verdicts(dead), Lines{"warning port-unreachable n1 ib2:1"});
    EXPECT_EQ(verdicts(with(dead, at(1, "ib0:1"), cut)),
              (Lines{"warning port-unreachable n1 ib0:1", "warning port-unreachable n1 ib2:1"}));
    // The job's own way sums the ports, so it is slower too.
    EXPECT_EQ(verdicts(with(with(table, at(2, "ib0:1"), halve), at(2, ""), halve)),
              Lines{"warning port-slow n2 ib0:1"});
  }
}

TEST(MeshVerdict, OneBadPairBlamesNeitherEnd) {
  for (std::size_t hosts = 2; hosts <= 6; ++hosts) {
    EXPECT_EQ(verdicts(with(healthy(hosts), between(0, 1), cut)),
              Lines{"error pair-unreachable n0 and n1"});
  }
  EXPECT_EQ(verdicts(with(healthy(4), between(1, 3), halve)), Lines{"warning pair-slow n1 and n3"});
  EXPECT_EQ(verdicts(with(healthy(2, 2), at(0, "ib1:1"), cut)),
            Lines{"warning pair-unreachable n0 ib1:1 and n1 ib1:1"});
}

TEST(MeshVerdict, HostNeedsMostOfItsPairsToBeBad) {
  const Table half = with(with(healthy(5), between(0, 1), cut), between(0, 2), cut);
  EXPECT_EQ(verdicts(half).size(), 2U);
  EXPECT_EQ(verdicts(with(half, between(0, 3), cut)), Lines{"error host-unreachable n0"});
}

TEST(MeshVerdict, SeveralFaultsAreToldApart) {
  Table table = with(with(healthy(12, 2), at(3), halve), at(5, "ib1:1"), crawl);
  table = with(with(with(table, at(1), cut), at(7), cut), between(8, 9), cut);
  EXPECT_EQ(verdicts(table), (Lines{"error host-unreachable n1", "error host-unreachable n7",
                                    "error pair-unreachable n8 and n9",
                                    "warning pair-unreachable n8 ib0:1 and n9 ib0:1",
                                    "warning pair-unreachable n8 ib1:1 and n9 ib1:1",
                                    "warning host-slow n3", "warning port-slow n5 ib1:1"}));
}

TEST(MeshVerdict, FaultOfAllIsNamedOnce) {
  EXPECT_EQ(verdicts(with(healthy(6, 2), every, cut)), Lines{"error mesh-unreachable all hosts"});
  const Which rail = [](const Trial& trial) { return trial.ends[0].port == "ib1:1"; };
  EXPECT_EQ(verdicts(with(healthy(6, 2), rail, cut)),
            Lines{"warning port-unreachable ib1:1 on every host"});
  EXPECT_EQ(verdicts(with(healthy(6), every, halve)),
            Lines{"warning link-rate-low all links of 100 Gb/s"});
}

TEST(MeshVerdict, TcpIsAFallbackUnlessItWasDemanded) {
  const Table table = with(healthy(4, 0), every, fall_back);
  EXPECT_EQ(verdicts(table), Lines{"warning tcp-fallback all hosts"});
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "the port is down",
                      judge(table).findings()[0].evidence);
  EXPECT_EQ(verdicts(with(table, every, [](Trial& trial) { trial.tcp_demanded = true; })), Lines());
}

TEST(MeshVerdict, OnlyLikeIsComparedWithLike) {
  const auto slow_link = [](std::size_t ends) {
    return [ends](Trial& trial) {
      trial.megabits = {24'000, 24'000};
      for (std::size_t end = 0; end < ends; ++end) {
        trial.ends.at(end).link_megabits = 25'000;
      }
    };
  };
  const Which storage = [](const Trial& trial) { return trial.ends[0].port == "ib1:1"; };
  EXPECT_EQ(verdicts(with(healthy(4, 2), storage, slow_link(2))), Lines());
  EXPECT_EQ(verdicts(with(healthy(4, 2), at(0, "ib1:1"), slow_link(1))),
            Lines{"warning port-slow n0 ib1:1"});
}

TEST(MeshVerdict, RanksOfOneHostAreJudgedApart) {
  const Table table = healthy(3, 1, 4);
  const Which inside = [](const Trial& trial) {
    return trial.within_host() && trial.ends[0].node == 1;
  };
  EXPECT_EQ(verdicts(with(table, inside, halve)), Lines());
  EXPECT_EQ(verdicts(with(table, inside, crawl)), Lines{"warning host-slow within n1"});
  EXPECT_EQ(verdicts(with(table, inside, fall_back)), Lines{"warning tcp-fallback within n1"});
  EXPECT_EQ(verdicts(with(table, between(5, 6), cut)),
            Lines{"error pair-unreachable ranks 5 and 6 on n1"});
}

TEST(MeshVerdict, FewRoundsOfALargeJobSuffice) {
  Table table = with(with(healthy(1000, 4, 1, 15), at(400, "ib3:1"), halve), at(77), cut);
  table.rounds_left_out = 4980;
  EXPECT_EQ(verdicts(table), (Lines{"error host-unreachable n77", "warning port-slow n400 ib3:1"}));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "4980 rounds", judge(table).not_checked().at(0).why);
}

TEST(MeshVerdict, LostRanksAreNamedUpToALimit) {
  Table table = healthy(2, 1, 2);
  table.losses = {{3, "gone."}, {4, "silent."}};
  EXPECT_EQ(verdicts(table), (Lines{"error rank-lost rank 3 on n1", "error rank-lost rank 4"}));
  for (Rank rank = 5; rank < 25; ++rank) {
    table.losses.push_back({rank, "silent."});
  }
  EXPECT_EQ(verdicts(table).size(), 16U);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "6 more", judge(table).not_checked().at(0).why);
}

TEST(MeshReport, WhatSeveralHostsFindIsSaidOnce) {
  Table table = healthy(7);
  for (std::size_t host = 0; host < 7; ++host) {
    Report& own = table.nodes[host].own;
    own.add({.id = "a", .subject = "x"});
    own.add({.id = "b", .subject = "y", .evidence = host == 2 ? "odd" : "usual"});
  }
  EXPECT_EQ(lines_of(whole_report(table)),
            (Lines{"info a every host: x", "info b n0, n1, n3, n4 and 2 more: y", "info b n2: y"}));
}

}  // namespace
}  // namespace adverb::tools::mesh
