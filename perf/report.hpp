#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "adverb/endpoint.hpp"
#include "perf/options.hpp"
#include "perf/row.hpp"

namespace adverb::perf {

/// One side's buffers on a GPU.
struct GpuUse {
  std::string name;
  MemoryPath path;
  /// What has really gone each way so far.
  std::uint64_t direct_bytes = 0;
  std::uint64_t ipc_bytes = 0;
  std::uint64_t staged_bytes = 0;
};

/// Hears how a run goes. This one keeps it to itself, as the server of --local does.
class Report {
 public:
  virtual ~Report() = default;

  virtual void listening(std::uint16_t /*port*/) {}
  /// With a GPU, comes before `begin` and again before each row: only a transfer shows whether the
  /// peer takes the way that this side offers.
  virtual void uses(const GpuUse& /*gpu*/) {}
  /// `notes` are sentences on what makes the figures differ from what was asked for.
  virtual void begin(const Path& /*path*/, const std::vector<std::string>& /*notes*/) {}
  virtual void add(const Row& /*row*/) {}
  /// Comes once, whatever else did. `error` is empty after a success.
  virtual void end(const std::string& /*error*/) {}
};

/// Both write to standard output. `options` must outlive them.
[[nodiscard]] std::unique_ptr<Report> make_table_report(const Options& options);
[[nodiscard]] std::unique_ptr<Report> make_json_report(const Options& options);

}  // namespace adverb::perf
