#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "adverb/endpoint.hpp"
#include "perf/options.hpp"
#include "perf/row.hpp"

namespace adverb::perf {

/// Hears how a run goes. This one keeps it to itself, as the server of --local does.
class Report {
 public:
  virtual ~Report() = default;

  virtual void listening(std::uint16_t /*port*/) {}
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
