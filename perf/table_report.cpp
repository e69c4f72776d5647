// Scripts written for perftest read this table, so it keeps their rules: five or nine columns, no
// message size before its row, no "BW" in a latency test, and one rule at the end.

#include <fmt/core.h>

#include <limits>
#include <optional>
#include <sstream>

#include "perf/report.hpp"
#include "perf/sizes.hpp"
#include "perf/text.hpp"

namespace adverb::perf {
namespace {

constexpr std::size_t kWidth = 80;
constexpr std::size_t kKeyWidth = 12;

std::string rule() { return std::string(kWidth, '-') + "\n"; }

/// One "key : value" entry for each line of `text`, folded to the table's width.
std::string entry(std::string_view key, const std::string& text) {
  std::string out;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    std::string row = fmt::format(" {:<{}}:", key, kKeyWidth - 2);
    std::istringstream words(line);
    for (std::string word; words >> word; row += " " + word) {
      if (row.size() > kKeyWidth && row.size() + 1 + word.size() > kWidth) {
        out += row + "\n";
        row.assign(kKeyWidth, ' ');
      }
    }
    out += row + "\n";
  }
  return out;
}

std::string protocols(const Path& path) {
  if (path.rendezvous_from == 0) {
    return "rendezvous";
  }
  std::string text = "eager";
  if (path.chunked_from < path.rendezvous_from) {
    text += ", chunked-eager from " + size_text(path.chunked_from);
  }
  if (path.rendezvous_from != std::numeric_limits<std::uint64_t>::max()) {
    text += ", rendezvous from " + size_text(path.rendezvous_from);
  }
  return text;
}

std::string way_of(const GpuUse& gpu) {
  const bool only_staged = gpu.staged_bytes != 0 && gpu.direct_bytes + gpu.ipc_bytes == 0;
  if (only_staged && gpu.path.way != "staged") {
    return gpu.path.way + " for long messages, but the first row was staged";
  }
  return gpu.path.way + " for long messages";
}

class TableReport final : public Report {
 public:
  explicit TableReport(const Options& options) : options_(options), test_(options.test) {}

  void listening(std::uint16_t port) override {
    print_now(fmt::format("Waiting for a client on port {}\n", port));
  }

  void uses(const GpuUse& gpu) override { gpu_ = gpu; }

  void begin(const Path& path, const std::vector<std::string>& notes) override {
    std::string banner = rule() + entry("Test", fmt::format("{} ({})", test_.name, test_.summary));
    banner += entry("Path", path.description) + entry("Refused", path.why);
    banner += entry("Peer", path.peer);
    if (gpu_) {
      banner += entry("GPU", fmt::format("{} ({})", gpu_->path.gpu, gpu_->name));
      banner += entry("Memory", gpu_->path.memory);
    }
    if (test_.verb == Verb::kAtomic) {
      banner += entry("Atomic", options_.compare_swap ? "CMP_AND_SWAP" : "FETCH_AND_ADD");
    }
    if (test_.latency) {
      banner += entry("Times", test_.ping_pong() ? "microseconds for half a round trip"
                                                 : "microseconds for a whole round trip");
    } else {
      banner += entry("TX depth", std::to_string(options_.depth));
    }
    if (options_.check) {
      banner += entry("Check", "every byte is verified, which the figures include");
    }
    for (const std::string& note : notes) {
      banner += entry("Note", note);
    }
    if (test_.verb == Verb::kSend && options_.sizes.size() > 1) {
      protocols_ = protocols(path);
    }
    print_now(banner);
    begun_ = true;
  }

  void add(const Row& row) override {
    // Only a result tells which protocol the operations take.
    if (!std::exchange(has_header_, true)) {
      if (gpu_) {
        print_now(entry("Way", way_of(*gpu_)) + entry("Refused", gpu_->path.why));
      }
      print_now(
          entry("Protocol", protocols_.empty() ? adv_protocol_name(row.protocol) : protocols_));
      print_now(rule() + (test_.latency ? kLatencyHeader : kBandwidthHeader));
    }
    std::string line = fmt::format(" {:<10} {:<11}", row.bytes, row.iterations);
    if (test_.latency) {
      const Latency& us = row.latency;
      line += fmt::format("{:>6.2f} {:>8.2f} {:>9.2f} {:>7.2f} {:>7.2f} {:>7.2f} {:>7.2f}\n",
                          us.min, us.max, us.p50, us.mean, us.stdev, us.p99, us.p999);
    } else {
      // As in perftest, a peak of zero means that none was taken.
      line += fmt::format("{:>18.2f} {:>21.2f} {:>16.6f}\n", 0.0, row.mib_per_s(),
                          row.messages_per_s() / 1e6);
    }
    print_now(line);
  }

  void end(const std::string& /*error*/) override {
    if (begun_) {
      print_now(rule());
    }
  }

 private:
  static constexpr const char* kLatencyHeader =
      " #bytes     #iterations t_min    t_max t_typical   t_avg t_stdev     99%   99.9%\n";
  static constexpr const char* kBandwidthHeader =
      " #bytes     #iterations  BW peak[MiB/sec]   BW average[MiB/sec]    MsgRate[Mpps]\n";

  const Options& options_;
  const Test& test_;
  std::optional<GpuUse> gpu_;
  std::string protocols_;
  bool begun_ = false;
  bool has_header_ = false;
};

}  // namespace

std::unique_ptr<Report> make_table_report(const Options& options) {
  return std::make_unique<TableReport>(options);
}

}  // namespace adverb::perf
