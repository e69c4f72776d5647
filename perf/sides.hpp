#pragma once

#include <cstdint>
#include <functional>

#include "perf/options.hpp"
#include "perf/report.hpp"

namespace adverb::perf {

/// Each runs one side of a test to its end, and throws if it fails. Neither calls Report::end.
/// The client asks for the server's `port` once it is ready to connect.
void run_server(const Options& options, Report& report);
void run_client(const Options& options, const std::function<std::uint16_t()>& port, Report& report);

/// Runs the client here and the server in a child, which does not outlive the call or the process.
/// The process must have one thread.
void run_local(const Options& options, Report& report);

/// Pins this thread, and what it starts from now on. Throws UsageError, which names --cpus.
void pin_to(int cpu);

}  // namespace adverb::perf
