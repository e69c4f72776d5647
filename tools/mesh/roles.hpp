// Rank 0 gives orders over TCP, and every rank carries them out. No collective is used, so that a
// rank that dies takes only its own trials with it.
#pragma once

#include <chrono>
#include <functional>
#include <string>

#include "tools/mesh/orders.hpp"
#include "tools/mesh/table.hpp"

namespace adverb::tools::mesh {

struct Limits {
  /// How long a rank may take over any one order, beyond the work in it.
  [[nodiscard]] std::chrono::milliseconds patience() const { return 2 * timeout; }

  std::chrono::milliseconds time;     ///< After it no round starts.
  std::chrono::milliseconds timeout;  ///< For connecting.
};

/// For a host's own checks: the CUDA driver alone may take half of it to start.
inline constexpr std::chrono::seconds kExaminingTime{60};

/// What a rank says of its host.
struct Self {
  std::string name;
  std::string identity;  ///< The same for all ranks of a host.
  std::function<std::pair<Summary, Report>()> examine;
};

/// Returns the exit status that rank 0 gives. The group's engine must be threaded.
[[nodiscard]] int obey(const Group& group, const Self& self, const Limits& limits);

/// Rank 0 calls these from one thread, while another obeys.
[[nodiscard]] Table direct(const Group& group, const Limits& limits,
                           const std::function<void(const std::string&)>& progress);
void dismiss(const Group& group, const Table& table, const Limits& limits, int status);

}  // namespace adverb::tools::mesh
