// What happened between two samples, with RDMA and IP told apart.
#pragma once

#include <string>
#include <vector>

#include "tools/watch/sample.hpp"

namespace adverb::tools {

struct PortTraffic {
  PortSample now;
  Flow rdma;
  bool estimated = false;  ///< Its bytes are a share of its interface's.
  bool is_new = false;
  bool reset = false;  ///< A counter went back.
  bool busy = false;
  Counters new_errors;
};

struct InterfaceTraffic {
  std::string name;
  Flow ip;
  std::vector<std::string> lowers;
  bool busy = false;
};

enum class Route { kIdle, kRdma, kIp, kBoth, kUnknown };

struct Traffic {
  [[nodiscard]] const InterfaceTraffic* interface(const std::string& name) const;

  double seconds = 0;
  std::vector<PortTraffic> ports;
  std::vector<InterfaceTraffic> interfaces;
  std::vector<std::string> gone;   ///< Ports that were there before.
  std::vector<std::string> blind;  ///< Active ports whose traffic no counter tells.
  Route route = Route::kIdle;
};

[[nodiscard]] Traffic traffic_between(const Sample& before, const Sample& after, double seconds);

/// The counts of the busier direction.
[[nodiscard]] Count peak_of(const Flow& flow);

/// "idle", "rdma", "ip", "both" or "unknown".
[[nodiscard]] const char* name_of(Route route);

}  // namespace adverb::tools
