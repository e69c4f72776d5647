// Which trials run together. In a round no rank has two, nor any host two with other hosts.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "tools/mesh/table.hpp"

namespace adverb::tools::mesh {

/// Every pair of hosts, as a job would connect it and, where a host has several ports, port by
/// port; and every pair of ranks within a host. Any first part of it covers all hosts alike.
class Schedule {
 public:
  /// `nodes` must outlive it.
  explicit Schedule(std::span<const Node> nodes);

  [[nodiscard]] std::size_t rounds() const { return slots_.size(); }
  /// Untried. It is made on demand, since a large job has time for few.
  [[nodiscard]] std::vector<Trial> round(std::size_t index) const;

 private:
  struct Slot {
    std::size_t turn;  ///< Of the tournament.
    std::size_t lane;  ///< 0 for a job's own way, then one for each pair of ports.
    bool within_hosts;
  };

  std::span<const Node> nodes_;
  std::vector<Slot> slots_;
};

/// Takes from `due`, which indexes `trials`, as many as can run together.
[[nodiscard]] std::vector<std::size_t> take_round(std::span<const Trial> trials,
                                                  std::vector<std::size_t>& due);

}  // namespace adverb::tools::mesh
