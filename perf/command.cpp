#include "perf/command.hpp"

#include <fmt/core.h>

#include "perf/interrupt.hpp"
#include "perf/meeting.hpp"
#include "perf/option_table.hpp"
#include "perf/report.hpp"
#include "perf/session.hpp"
#include "perf/sides.hpp"
#include "perf/tool_settings.hpp"

namespace adverb::perf {
namespace {

void run(const Options& options, Report& report) {
  try {
    if (options.local) {
      run_local(options, report);
    } else if (options.host.empty()) {
      run_server(options, report);
    } else {
      run_client(options, [&] { return options.port; }, report);
    }
  } catch (const PeerInterrupted&) {
    // That is how a run without an end is meant to stop.
    if (!options.endless) {
      throw;
    }
  }
}

}  // namespace

void run_command(const Test& test, std::span<const char* const> arguments) {
  const CommandLine line(test, arguments);
  if (line.given("-h") || line.given("-V")) {
    print_now(line.given("-h") ? help_for(test) : fmt::format("adverb {}\n", adv_version()));
    return;
  }
  Options options = read_options(test, line);
  if (!options.local && !line.given("-p")) {
    options.port = default_port(make_config(options));
  }
  const auto report = make_report(options);
  catch_interrupts();
  try {
    run(options, *report);
  } catch (const UsageError&) {
    throw;
  } catch (const std::exception& error) {
    // After an interrupt, any failure is only its echo.
    if (!interrupted()) {
      report->end(error.what());
      throw;
    }
  }
  report->end("");
}

}  // namespace adverb::perf
