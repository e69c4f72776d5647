#include <fmt/core.h>

#include "perf/files.hpp"
#include "perf/plot.hpp"
#include "perf/report.hpp"

namespace adverb::perf {
namespace {

class PlotReport final : public Report {
 public:
  explicit PlotReport(const Options& options) : options_(options) {
    const Test& test = options.test;
    plot_.title = fmt::format("adverb {}: {}", test.name, test.summary);
    if (test.latency) {
      plot_.quantity =
          fmt::format("{} round trip (microseconds)", test.ping_pong() ? "Half a" : "A whole");
      plot_.curves = {{"median"}, {"99th percentile"}, {"minimum"}};
    } else {
      plot_.quantity = fmt::format("Bandwidth ({})", options.gigabits ? "Gb/s" : "MiB/s");
      plot_.curves = {{"average"}, {"peak"}};
    }
  }

  void begin(const Path& path, const std::vector<std::string>& notes) override {
    std::string how = "Over " + path.description;
    if (const std::uint64_t count = options_.connections_on(path.transport); count > 1) {
      how += fmt::format(", {} connections", count);
    }
    how += options_.bidirectional ? ", both directions added" : "";
    how += options_.gpu ? fmt::format(", GPU {}", *options_.gpu) : "";
    how += options_.check ? ", every byte verified" : "";
    plot_.captions = {how};
    plot_.captions.insert(plot_.captions.end(), notes.begin(), notes.end());
  }

  void add(const Row& row) override {
    plot_.sizes.push_back(row.bytes);
    const std::vector values =
        options_.test.latency ? std::vector{row.latency.p50, row.latency.p99, row.latency.min}
                              : std::vector{row.bandwidth(row.messages_per_s(), options_.gigabits),
                                            row.bandwidth(row.peak_per_s, options_.gigabits)};
    for (std::size_t index = 0; index < values.size(); ++index) {
      plot_.curves[index].values.push_back(values[index]);
    }
  }

  void end(const std::string& error) override {
    if (plot_.sizes.empty()) {
      return;
    }
    if (!error.empty()) {
      plot_.captions.push_back("The run did not finish: " + error.substr(0, error.find('\n')));
    }
    if (!options_.test.latency && (!options_.peak || plot_.curves.back().values.front() == 0)) {
      plot_.curves.pop_back();
    }
    write_file(*options_.plot_file, draw(plot_));
  }

 private:
  const Options& options_;
  Plot plot_;
};

}  // namespace

std::unique_ptr<Report> make_plot_report(const Options& options) {
  return std::make_unique<PlotReport>(options);
}

}  // namespace adverb::perf
