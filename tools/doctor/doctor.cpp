#include <chrono>

#include "perf/interrupt.hpp"
#include "tools/checks/checks.hpp"
#include "tools/cli/json.hpp"
#include "tools/commands.hpp"
#include "tools/doctor/printing.hpp"
#include "tools/host/probe.hpp"
#include "tools/host/read.hpp"
#include "tools/host/root.hpp"

namespace adverb::tools {
namespace {

using Seconds = std::chrono::duration<double>;

// Long enough for a bad cable under load to show, within the second that the doctor takes.
constexpr double kSampleSeconds = 0.25;

void declare(Arguments& arguments) {
  arguments.flag("--json", "Prints one JSON document.");
  add_root_option(arguments);
  arguments.option("--sample", "SECONDS",
                   "How long to watch the error counters; 0.25 by default, and 0 with --root.");
  arguments.option("--rate", "GBITS", "The rate that the best port should have, in Gb/s.");
  arguments.option("--peers", "N", "The processes in the job; by default the launcher's count.");
  arguments.flag("--cuda", "Also asks the CUDA driver, which may take seconds to start.");
}

Host examine(const Arguments& arguments) {
  const Tree tree = open_root(arguments);
  const Seconds sample(
      arguments.seconds("--sample", 0, 3600).value_or(tree.live() ? kSampleSeconds : 0));
  if (arguments.given("--cuda") && !tree.live()) {
    throw UsageError("--cuda asks this host's driver, so it does not go with --root.");
  }
  Host host = read_host(tree);
  const auto start = std::chrono::steady_clock::now();
  if (tree.live()) {
    probe_system(host);
    probe_verbs(host);
  }
  if (arguments.given("--cuda")) {
    probe_cuda(host);
  }
  if (sample.count() > 0 && !host.devices.empty()) {
    // Ctrl-C cuts the watch short, and the report still comes.
    perf::catch_interrupts();
    perf::pause_for(std::chrono::duration_cast<std::chrono::nanoseconds>(
        start + sample - std::chrono::steady_clock::now()));
    read_growth(tree, Seconds(std::chrono::steady_clock::now() - start).count(), host);
  }
  return host;
}

}  // namespace

int run_doctor(Words words) {
  Arguments arguments(
      "doctor [OPTIONS]",
      "Says whether RDMA works on this host, and names each fault with its fix. It needs no root "
      "and changes nothing. Run it as the job runs: same user, launcher and container. It exits "
      "with 1 if it finds an error.",
      "  adverb doctor                  this host\n"
      "  srun adverb doctor             with the limits that a job gets\n"
      "  adverb doctor --sample 30      while a job runs, for errors and packet loss\n"
      "  adverb doctor --root node7     a snapshot\n");
  declare(arguments);
  if (!arguments.parse(words)) {
    return 0;
  }
  const Expectations expected{.gigabits = arguments.count("--rate", 1, 100'000),
                              .peers = arguments.count("--peers", 1, 10'000'000)};
  const Host host = examine(arguments);
  const Choice choice = choose(host);
  const Report report = check_host({host, choice, expected});
  const std::string verdict = verdict_of(choice, report);
  if (arguments.given("--json")) {
    print_json(report_json(verdict, choice, report));
  } else {
    const Terminal terminal = Terminal::standard_output();
    perf::print_now(verdict_text(terminal, verdict, report) + report_text(terminal, report));
  }
  return report.count(Severity::kError) > 0 ? 1 : 0;
}

}  // namespace adverb::tools
