#pragma once

#include <signal.h>

#include <atomic>
#include <cstdint>
#include <thread>

#include "adverb/engine.hpp"
#include "perf/report.hpp"

namespace adverb::perf {

/// A thread that takes SIGINT and SIGTERM, so that measuring needs no time-outs. It then wakes the
/// engine, and if the run does not end soon, as when its peer is stuck, ends the report and the
/// process itself. Otherwise it sleeps, unless the report shows progress.
///
/// It is made and destroyed on the measuring thread, which has those signals blocked in between.
class Watch {
 public:
  Watch(const Engine& engine, Report& report);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch();

  /// The operations so far of the size that is being measured.
  [[nodiscard]] std::atomic<std::uint64_t>& count() { return count_; }

 private:
  void run();

  const Engine& engine_;
  Report& report_;
  std::atomic<std::uint64_t> count_ = 0;
  sigset_t usual_mask_{};
  int stop_;  ///< An eventfd.
  std::thread thread_;
};

}  // namespace adverb::perf
