// One look at the counters of every port and interface.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tools/host/facts.hpp"
#include "tools/host/tree.hpp"

namespace adverb::tools {

/// What has gone one way. Empty where no counter tells.
struct Count {
  std::optional<std::uint64_t> bytes;
  std::optional<std::uint64_t> packets;
};

struct Flow {
  Count out;
  Count in;
};

struct PortSample {
  PortFacts facts;
  Flow total;
  bool stuck = false;     ///< A 32-bit counter of its traffic is full.
  bool software = false;  ///< Soft-RoCE, whose packets its interface counts too.
  Counters errors;
  std::vector<std::string> ipoib;  ///< The interfaces whose traffic the port counts too.
};

struct InterfaceSample {
  std::string name;
  Flow total;
  std::vector<std::string> lowers;  ///< A bond's members, or what a VLAN or bridge lies on.
};

struct Sample {
  std::vector<PortSample> ports;
  std::vector<InterfaceSample> interfaces;
};

class Sampler {
 public:
  /// `tree` must be a new one each time, or devices that came or went are missed.
  [[nodiscard]] Sample take(const Tree& tree);

 private:
  // Their GID tables take long to read, so they are read again only when the outline changes.
  std::vector<DeviceFacts> devices_;
  std::string outline_;
};

}  // namespace adverb::tools
