// Where a host's cards, GPUs and CPUs lie.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "tools/host/facts.hpp"

namespace adverb::tools {

/// A GPU or a card.
struct Part {
  enum class Kind { kGpu, kCard, kIdleCard };

  Kind kind;
  std::string name;  ///< "GPU0", "mlx5_0", or for a card with no RDMA device its address.
  std::string model;
  std::string link;  ///< A card's fabric and rate, or its state.
  bool active = false;
  PciDevice pci;
};

/// A GPU's nearest cards, which are equally near.
struct Nearest {
  std::vector<std::string> cards;
  Closeness closeness = Closeness::kUnknown;
};

struct Layout {
  [[nodiscard]] std::vector<const Part*> all(Part::Kind kind) const;
  /// Of the cards with an active port, or of all if none has one. Empty if that is unknown.
  [[nodiscard]] Nearest nearest(const Part& gpu) const;

  std::map<int, std::string> node_cpus;
  std::vector<Part> parts;
  bool flat = false;  ///< It looks like the made-up tree of a virtual machine.
};

[[nodiscard]] Layout layout_of(const Host& host);

}  // namespace adverb::tools
