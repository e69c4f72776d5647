#include "perf/command.hpp"

#include "perf/report.hpp"
#include "perf/sides.hpp"

namespace adverb::perf {

void run_command(const Test& test, std::span<const char* const> arguments) {
  const std::optional<Options> options = parse_options(test, arguments);
  if (!options) {
    return;
  }
  const auto report = options->json ? make_json_report(*options) : make_table_report(*options);
  try {
    if (options->local) {
      run_local(*options, *report);
    } else if (options->host.empty()) {
      run_server(*options, *report);
    } else {
      run_client(*options, [&] { return options->port; }, *report);
    }
  } catch (const UsageError&) {
    throw;
  } catch (const std::exception& error) {
    report->end(error.what());
    throw;
  }
  report->end("");
}

}  // namespace adverb::perf
