// A job's hosts, and what came of trying the ways between its ranks.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tools/checks/report.hpp"
#include "tools/pair/summary.hpp"

namespace adverb::tools::mesh {

using Rank = std::uint32_t;

/// Ranks that share a kernel and a network namespace.
struct Node {
  std::string name;         ///< No other has it.
  std::vector<Rank> ranks;  ///< The first stands for it between hosts.
  Summary summary;
  Report own;  ///< What it found in itself.
};

struct End {
  std::size_t node = 0;
  Rank rank = 0;
  std::string port;  ///< Such as "mlx5_0:1". Empty: whatever the settings give a job.
  std::uint32_t link_megabits = 0;  ///< 0 if it says nothing of what a transfer should reach.
};

struct Trial {
  [[nodiscard]] bool within_host() const { return ends[0].node == ends[1].node; }
  [[nodiscard]] bool works() const { return failure.empty(); }
  [[nodiscard]] double slower_megabits() const { return std::min(megabits[0], megabits[1]); }

  std::array<End, 2> ends;  ///< The first listens.
  std::string failure;
  std::string transport;
  std::string refused;               ///< Why it took no better transport.
  bool tcp_demanded = false;         ///< By the settings of either end.
  double latency = 0;                ///< Half a round trip, in microseconds.
  std::array<double, 2> megabits{};  ///< Per second, sent by each end.
};

/// A rank that stopped answering rank 0.
struct Loss {
  Rank rank = 0;
  std::string why;
};

struct Table {
  Rank ranks = 0;
  std::vector<Node> nodes;
  std::vector<Trial> trials;
  std::vector<Loss> losses;
  std::size_t rounds_left_out = 0;  ///< For lack of time.
};

/// What the trials and losses show: a pure function.
[[nodiscard]] Report judge(const Table& table);

/// Which trials are much slower than others of their kind.
[[nodiscard]] std::vector<bool> find_slow(const Table& table);

}  // namespace adverb::tools::mesh
