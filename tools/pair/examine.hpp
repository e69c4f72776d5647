// The whole examination of two hosts.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tools/checks/checks.hpp"
#include "tools/host/tree.hpp"
#include "tools/pair/meeting.hpp"
#include "tools/pair/trial.hpp"

namespace adverb::tools {

/// Both sides end with the same.
struct Examination {
  Hosts hosts;
  std::vector<Trial> trials;
  Both<Report> own;  ///< What each host found in itself.
  Report joint;
};

/// This side's part.
struct Patient {
  const Tree& tree;
  Host& host;  ///< It gets the growth of its counters.
  const Choice& choice;
  Expectations expected;
};

/// As check_host, for a doctor that has a second host.
[[nodiscard]] Report check_own_host(const Case& given);

/// Is told what is being done.
using Progress = std::function<void(const std::string&)>;

[[nodiscard]] Examination examine_both(Meeting& meeting, const Patient& patient,
                                       const Progress& progress);

}  // namespace adverb::tools
