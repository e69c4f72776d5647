// Scripts written for perftest read this table, so it keeps their rules: perftest's columns, no
// message size before its row, no "BW" in a latency test, and one rule at the end.

#include <fmt/core.h>

#include <limits>
#include <optional>
#include <sstream>

#include "perf/columns.hpp"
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
    std::istringstream words(printable(line));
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
    // Whoever chose the port knows it.
    const std::string where = fmt::format(" on port {}", port);
    print_now(fmt::format("Waiting for a client{}\n",
                          options_.port != 0 && shows_size(where) ? "" : where));
  }

  void uses(const GpuUse& gpu) override { gpu_ = gpu; }

  void begin(const Path& path, const std::vector<std::string>& notes) override {
    std::string banner = rule() + entry("Test", fmt::format("{} ({})", test_.name, test_.summary));
    banner += entry("Path", path.description) + entry("Refused", path.why);
    banner += aside("Peer", path.peer.substr(0, path.peer.rfind(':')));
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
      banner += aside("TX depth", std::to_string(options_.depth));
    }
    if (const std::uint64_t count = options_.connections_on(path.transport); count > 1) {
      banner += aside("QPs", fmt::format("{}, each with its own depth and iterations", count));
    }
    if (options_.bidirectional) {
      banner += entry("Direction", "both, added together");
    }
    if (options_.margin > Seconds::zero()) {
      banner += aside("Margin", fmt::format("the first and last {} s are not counted",
                                            options_.margin.count()));
    }
    if (options_.endless) {
      banner +=
          aside("Rows", fmt::format("one every {} s, until Ctrl-C", options_.duration->count()));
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
      print_now(rule() + header(row));
    }
    std::string line = fmt::format(" {:<10} {:<10}", row.bytes, row.iterations);
    for (const Column& column : columns_of(options_, row)) {
      line += fmt::format(" {:>{}.{}f}", column.value, column.width, column.decimals);
    }
    print_now(line + "\n");
  }

  void end(const std::string& /*error*/) override {
    if (begun_) {
      print_now(rule());
    }
  }

 private:
  // A single digit is in every address and name, in perftest's banner too.
  [[nodiscard]] bool shows_size(const std::string& text) const {
    const std::string size = std::to_string(options_.sizes.front());
    return size.size() > 1 && text.find(size) != std::string::npos;
  }

  /// An entry that only repeats the command line, and so gives way to the rule on the size.
  [[nodiscard]] std::string aside(std::string_view key, const std::string& text) const {
    return shows_size(text) ? "" : entry(key, text);
  }

  [[nodiscard]] std::string header(const Row& row) const {
    std::string line = " #bytes     #iterations";
    // That last word is one wider than its column.
    int overhang = 1;
    for (const Column& column : columns_of(options_, row)) {
      line += fmt::format(" {:>{}}", column.heading, column.width - std::exchange(overhang, 0));
    }
    return line + "\n";
  }

  const Options& options_;
  const Test& test_;
  std::optional<GpuUse> gpu_;
  std::string protocols_;
  bool begun_ = false;
  bool has_header_ = false;
};

/// --output: one number for each size.
class NumberReport final : public Report {
 public:
  explicit NumberReport(const Options& options) : options_(options) {}

  void listening(std::uint16_t port) override { tell_free_port(options_, port); }

  // There is no banner, and a fallback is never secret.
  void begin(const Path& /*path*/, const std::vector<std::string>& notes) override {
    for (const std::string& note : notes) {
      fmt::print(stderr, "adverb: note: {}\n", printable(note));
    }
  }

  void add(const Row& row) override {
    print_now(fmt::format("{:f}\n", chosen_column(options_, row).value));
  }

 private:
  const Options& options_;
};

}  // namespace

std::unique_ptr<Report> make_number_report(const Options& options) {
  return std::make_unique<NumberReport>(options);
}

std::unique_ptr<Report> make_table_report(const Options& options) {
  return std::make_unique<TableReport>(options);
}

}  // namespace adverb::perf
