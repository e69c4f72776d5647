#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

#include "perf/interrupt.hpp"
#include "perf/report.hpp"
#include "perf/terminal.hpp"

namespace adverb::perf {
namespace {

using Clock = std::chrono::steady_clock;

// A shorter run is over before anyone wonders.
constexpr Seconds kLongRun{1};
constexpr std::size_t kBarWidth = 20;
constexpr const char* kEraseLine = "\r\x1b[K";

class ProgressReport final : public Report {
 public:
  explicit ProgressReport(const Options& options) : options_(options) {}

  void begin(const Path& path, const std::vector<std::string>& /*notes*/) override {
    total_ = options_.connections_on(path.transport) * options_.iterations;
    begun_ = size_begun_ = Clock::now();
  }

  void add(const Row& /*row*/) override {
    erase();
    size_begun_ = Clock::now();
    rows_ += options_.endless ? 0 : 1;
  }

  [[nodiscard]] bool shows_progress() const override { return true; }

  void progress(std::uint64_t count) override {
    const Clock::time_point now = Clock::now();
    const std::size_t sizes = options_.sizes.size();
    if (!begun_ || now - *begun_ < kLongRun || rows_ == sizes || in_background()) {
      return;
    }
    const double part = options_.duration
                            ? (now - size_begun_) / *options_.duration
                            : static_cast<double>(count) / static_cast<double>(total_);
    std::string line = " Measuring";
    if (part > 0 || sizes > 1) {
      const double share =
          (static_cast<double>(rows_) + std::min(part, 1.0)) / static_cast<double>(sizes);
      const std::string bar(static_cast<std::size_t>(share * kBarWidth), '#');
      line += fmt::format(" [{:.<{}}] {:3}%", bar, kBarWidth, static_cast<int>(share * 100));
    }
    if (sizes > 1) {
      line += fmt::format(", size {} of {}", rows_ + 1, sizes);
    }
    line += fmt::format(", {:.0f} s", Seconds(now - *begun_).count());
    std::fputs((kEraseLine + line).c_str(), stderr);
    drawn_ = true;
  }

  void end(const std::string& /*error*/) override {
    // The terminal has echoed "^C".
    drawn_ |= interrupted() && !in_background();
    erase();
  }

 private:
  void erase() {
    if (std::exchange(drawn_, false)) {
      std::fputs(kEraseLine, stderr);
    }
  }

  const Options& options_;
  std::uint64_t total_ = 0;
  std::size_t rows_ = 0;
  std::optional<Clock::time_point> begun_;
  Clock::time_point size_begun_;
  bool drawn_ = false;
};

}  // namespace

std::unique_ptr<Report> make_progress_report(const Options& options) {
  // Behind a pipe, rows would reach the terminal out of step with the line.
  if (isatty(STDOUT_FILENO) == 0 || !can_redraw()) {
    return nullptr;
  }
  return std::make_unique<ProgressReport>(options);
}

}  // namespace adverb::perf
