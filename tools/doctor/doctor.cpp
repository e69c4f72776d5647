#include <chrono>

#include "perf/interrupt.hpp"
#include "tools/checks/checks.hpp"
#include "tools/cli/json.hpp"
#include "tools/commands.hpp"
#include "tools/doctor/printing.hpp"
#include "tools/host/probe.hpp"
#include "tools/host/read.hpp"
#include "tools/host/root.hpp"
#include "tools/mesh/command.hpp"
#include "tools/pair/command.hpp"
#include "tools/pair/meeting.hpp"

namespace adverb::tools {
namespace {

using Seconds = std::chrono::duration<double>;

// Long enough for a bad cable under load to show, within the second that the doctor takes.
constexpr double kSampleSeconds = 0.25;

void declare(Arguments& arguments) {
  arguments.positional("HOST", "Checks the way to this host, where a doctor listens.");
  arguments.flag("--listen", "Waits for one other host's doctor, and checks the way to it.");
  arguments.option("-p,--port", "PORT",
                   "The listener's TCP port; by default 18515, or the last of "
                   "ADVERB_PORTS. 0 picks a free one.");
  mesh::declare_options(arguments);
  arguments.flag("--json", "Prints one JSON document.");
  add_root_option(arguments);
  arguments.option("--sample", "SECONDS",
                   "How long to watch the error counters; 0.25 by default, and 0 with --root.");
  arguments.option("--rate", "GBITS", "The rate that the best port should have, in Gb/s.");
  arguments.option("--peers", "N", "The processes in the job; by default the launcher's count.");
  arguments.flag("--cuda", "Also asks the CUDA driver, which may take seconds to start.");
}

// `early` has what probe_system found, if that had to come first.
Host examine(const Arguments& arguments, const Host* early = nullptr) {
  const Tree tree = open_root(arguments);
  const Seconds sample(
      arguments.seconds("--sample", 0, 3600).value_or(tree.live() ? kSampleSeconds : 0));
  if (arguments.given("--cuda") && !tree.live()) {
    throw UsageError("--cuda asks this host's driver, so it does not go with --root.");
  }
  Host host = read_host(tree);
  const auto start = std::chrono::steady_clock::now();
  if (early != nullptr) {
    host.live = early->live;
  } else if (tree.live()) {
    probe_system(host);
  }
  if (tree.live()) {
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
      "doctor [OPTIONS] [--listen | HOST | --mesh]",
      "Says whether RDMA works on this host, and names each fault with its fix. It needs no root "
      "and changes nothing. Run it as the job runs: same user, launcher and container. It exits "
      "with 1 if it finds an error. Between two hosts it also compares them, and loads every pair "
      "of ports for up to a second. With --mesh it finds the slow or unreachable host, port or "
      "pair of a job.",
      "  adverb doctor                  this host\n"
      "  srun adverb doctor             with the limits that a job gets\n"
      "  adverb doctor --sample 30      while a job runs, for errors and packet loss\n"
      "  adverb doctor --root node7     a snapshot\n"
      "  adverb doctor --listen         on node1\n"
      "  adverb doctor node1            on another host: both, and the way between\n"
      "  srun adverb doctor --mesh      every host of a job, and the ways between\n");
  declare(arguments);
  if (!arguments.parse(words)) {
    return 0;
  }
  const Expectations expected{.gigabits = arguments.count("--rate", 1, 100'000),
                              .peers = arguments.count("--peers", 1, 10'000'000)};
  mesh::refuse_stray_options(arguments);
  try {
    if (arguments.given("--mesh")) {
      return mesh::check_mesh(arguments, expected,
                              [&](const Host& early) { return examine(arguments, &early); });
    }
    if (arguments.given("--listen") || arguments.given("HOST")) {
      return check_two_hosts(arguments, expected);
    }
  } catch (const Interrupted&) {
    return 1;  // The program then dies of the signal.
  }
  if (arguments.given("--port")) {
    throw UsageError("--port needs --listen or HOST.");
  }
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
