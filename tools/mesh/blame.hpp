// Finds the fewest causes that explain the bad trials.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "tools/mesh/table.hpp"

namespace adverb::tools::mesh {

/// A trial that can show the fault in question, and whether it does.
struct Mark {
  const Trial* trial;
  bool bad;
};

struct Blame {
  enum class Scope { kMesh, kHost, kPort, kPair };

  Scope scope;
  std::string subject;
  std::vector<const Trial*> bad;  ///< Never empty.
  std::size_t tried;              ///< The subject's trials that nothing else explains.
};

/// Every bad trial is in exactly one. A host or a port is blamed if most of its trials are bad,
/// with two partners or more. The marks are all within hosts, or all between them.
[[nodiscard]] std::vector<Blame> blame(const Table& table, const std::vector<Mark>& marks);

/// "node1 mlx5_0:1 and node2 mlx5_0:1", "node1 and node2", or "ranks 0 and 1 on node1".
[[nodiscard]] std::string pair_name(const Table& table, const Trial& trial);

}  // namespace adverb::tools::mesh
