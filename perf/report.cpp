#include "perf/report.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <mutex>

#include "perf/files.hpp"
#include "perf/interrupt.hpp"

namespace adverb::perf {
namespace {

class Reports final : public Report {
 public:
  Reports(const Options& options, std::vector<std::unique_ptr<Report>> parts)
      : options_(options), parts_(std::move(parts)) {}

  void listening(std::uint16_t port) override { tell(&Report::listening, port); }
  void uses(const GpuUse& gpu) override { tell(&Report::uses, gpu); }
  void begin(const Path& path, const std::vector<std::string>& notes) override {
    tell(&Report::begin, path, notes);
  }
  void add(const Row& row) override { tell(&Report::add, row); }
  void progress(std::uint64_t count) override { tell(&Report::progress, count); }

  [[nodiscard]] bool shows_progress() const override {
    return std::ranges::any_of(parts_, &Report::shows_progress);
  }

  // A part that fails to end does not keep the later ones from it, and they hear why.
  void end(const std::string& error) override {
    const std::lock_guard lock(mutex_);
    if (std::exchange(ended_, true)) {
      return;
    }
    std::string errors = interrupted() && !options_.endless ? "interrupted." : error;
    bool failed = false;
    for (const auto& part : parts_) {
      try {
        part->end(errors);
      } catch (const std::runtime_error& failure) {
        if (errors != failure.what()) {
          errors += (errors.empty() ? "" : "\n") + std::string(failure.what());
        }
        failed = true;
      }
    }
    if (failed) {
      throw std::runtime_error(errors);
    }
  }

 private:
  template <class Method, class... Arguments>
  void tell(Method method, const Arguments&... arguments) {
    const std::lock_guard lock(mutex_);
    if (!ended_) {
      for (const auto& part : parts_) {
        ((*part).*method)(arguments...);
      }
    }
  }

  const Options& options_;
  const std::vector<std::unique_ptr<Report>> parts_;
  std::mutex mutex_;
  bool ended_ = false;
};

}  // namespace

std::unique_ptr<Report> make_report(const Options& options) {
  std::vector<std::unique_ptr<Report>> parts;
  // First, so that it clears its line before another prints.
  if (auto progress = make_progress_report(options)) {
    parts.push_back(std::move(progress));
  }
  if (options.json_file) {
    expect_writable("--out_json", *options.json_file);
    parts.push_back(make_json_file_report(options));
  }
  if (options.plot_file) {
    expect_writable("--plot", *options.plot_file);
    parts.push_back(make_plot_report(options));
  }
  parts.push_back(options.output == Output::kTable  ? make_table_report(options)
                  : options.output == Output::kJson ? make_json_report(options)
                                                    : make_number_report(options));
  return std::make_unique<Reports>(options, std::move(parts));
}

void tell_free_port(const Options& options, std::uint16_t port) {
  if (options.port == 0) {
    fmt::print(stderr, "Waiting for a client on port {}\n", port);
  }
}

}  // namespace adverb::perf
