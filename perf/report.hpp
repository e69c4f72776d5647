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
  /// If it shows progress, that comes a few times a second from another thread. `count` is the
  /// operations so far of the present size, or 0 on a side that does not count them.
  [[nodiscard]] virtual bool shows_progress() const { return false; }
  virtual void progress(std::uint64_t /*count*/) {}
  /// Comes once, whatever else did. `error` is empty after a success.
  virtual void end(const std::string& /*error*/) {}
};

/// All that the options ask for, as one report that any thread may call and that ends only once.
/// Throws UsageError if a file cannot be written. Here and below, `options` must outlive it.
[[nodiscard]] std::unique_ptr<Report> make_report(const Options& options);

/// These write to standard output.
[[nodiscard]] std::unique_ptr<Report> make_table_report(const Options& options);
[[nodiscard]] std::unique_ptr<Report> make_number_report(const Options& options);
[[nodiscard]] std::unique_ptr<Report> make_json_report(const Options& options);
/// These write the files of --out_json and --plot, if there is a row.
[[nodiscard]] std::unique_ptr<Report> make_json_file_report(const Options& options);
[[nodiscard]] std::unique_ptr<Report> make_plot_report(const Options& options);
/// This keeps a line on the terminal. It is null if the output goes elsewhere.
[[nodiscard]] std::unique_ptr<Report> make_progress_report(const Options& options);

/// For a server whose standard output has no place for the port that it has picked.
void tell_free_port(const Options& options, std::uint16_t port);

}  // namespace adverb::perf
