#include "perf/coll/coll.hpp"

#include <fmt/core.h>

#include "perf/coll/rank.hpp"
#include "perf/interrupt.hpp"
#include "perf/meeting.hpp"

namespace adverb::perf::coll {
namespace {

Group join_job(const Engine& engine) {
  Group group(engine);
  if (std::string_view(group.info().launcher) == "none") {
    throw UsageError(
        "no launcher has started it, so there are no other ranks. Put `srun`, `mpirun -n 2` or "
        "`torchrun --no-python` before it, or add --local.");
  }
  return group;
}

}  // namespace

void run(std::span<const char* const> arguments) {
  const CommandLine line = read_line(arguments);
  if (line.given("-h") || line.given("-V")) {
    print_now(line.given("-h") ? help() : fmt::format("adverb {}\n", adv_version()));
    return;
  }
  const Plan plan = read_plan(line);
  Config config = make_config(plan.shared);
  std::optional<Printer> printer(plan);
  const auto end = [&](const std::string& error) {
    if (printer) {
      printer->end(error);
    }
  };
  try {
    if (plan.local_ranks != 0) {
      run_local_ranks(plan, config, printer);
    } else {
      run_rank(plan, config, join_job, printer);
    }
  } catch (const UsageError&) {
    throw;
  } catch (const std::exception& error) {
    // After an interrupt, any failure is only its echo.
    if (!interrupted()) {
      end(error.what());
      throw;
    }
  }
  end("");
}

}  // namespace adverb::perf::coll
