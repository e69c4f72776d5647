#include <fmt/core.h>
#include <unistd.h>

#include <chrono>

#include "perf/interrupt.hpp"
#include "tools/checks/checks.hpp"
#include "tools/cli/json.hpp"
#include "tools/commands.hpp"
#include "tools/doctor/printing.hpp"
#include "tools/host/probe.hpp"
#include "tools/host/read.hpp"
#include "tools/host/root.hpp"
#include "tools/pair/printing.hpp"

namespace adverb::tools {
namespace {

using Seconds = std::chrono::duration<double>;

// Long enough for a bad cable under load to show, within the second that the doctor takes.
constexpr double kSampleSeconds = 0.25;
// That of the measuring commands and of perftest, so one rule in a firewall serves all.
constexpr std::uint16_t kDefaultPort = 18515;

void declare(Arguments& arguments) {
  arguments.positional("HOST", "Checks the way to this host, where a doctor listens.");
  arguments.flag("--listen", "Waits for one other host's doctor, and checks the way to it.");
  arguments.option("-p,--port", "PORT",
                   "The listener's TCP port; 18515 by default, and 0 picks a free one.");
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

Meeting meet(const Arguments& arguments) {
  const std::optional<std::string> server = arguments.text("HOST");
  const auto port = static_cast<std::uint16_t>(
      arguments.count("--port", server ? 1 : 0, UINT16_MAX).value_or(kDefaultPort));
  if (server) {
    return Meeting::reach_server(*server, port);
  }
  return Meeting::await_client(port, [](std::uint16_t bound) {
    fmt::print(stderr, "Waiting for a client on port {}\n", bound);
  });
}

// One line on a terminal's standard error, which is gone at the end.
class StatusLine {
 public:
  StatusLine() = default;
  StatusLine(const StatusLine&) = delete;
  StatusLine& operator=(const StatusLine&) = delete;
  ~StatusLine() { show(""); }

  void show(const std::string& text) {
    if (wanted_ && text != shown_) {
      std::fputs(fmt::format("\r{:{}}\r{}", "", shown_.size() + 1, text).c_str(), stderr);
      shown_ = text;
    }
  }

 private:
  bool wanted_ = isatty(STDERR_FILENO) == 1;
  std::string shown_;
};

int check_two_hosts(const Arguments& arguments, const Expectations& expected) {
  if (arguments.given("--listen") && arguments.given("HOST")) {
    throw UsageError("--listen does not go with HOST. Give one on each host.");
  }
  if (arguments.given("--root")) {
    throw UsageError("--root does not go with two hosts: a snapshot cannot carry traffic.");
  }
  if (arguments.given("--sample")) {
    throw UsageError(
        "--sample does not go with two hosts: counters are watched during the trials.");
  }
  // It forks, so it comes before the engine's threads.
  Host early;
  probe_system(early);
  perf::catch_interrupts();
  Meeting meeting = meet(arguments);
  // Only now, since a listener may have waited for long.
  const Tree tree;
  Host host = read_host(tree);
  host.live = early.live;
  probe_verbs(host);
  if (arguments.given("--cuda")) {
    probe_cuda(host);
  }
  const Choice choice = choose(host);
  const Examination examination = [&] {
    StatusLine status;
    return examine_both(meeting, {tree, host, choice, expected},
                        [&](const std::string& text) { status.show(text); });
  }();
  if (arguments.given("--json")) {
    print_examination_json(examination, meeting.side(), choice);
  } else {
    perf::print_now(examination_text(Terminal::standard_output(), examination));
  }
  return failed(examination) ? 1 : 0;
}

}  // namespace

int run_doctor(Words words) {
  Arguments arguments(
      "doctor [OPTIONS] [--listen | HOST]",
      "Says whether RDMA works on this host, and names each fault with its fix. It needs no root "
      "and changes nothing. Run it as the job runs: same user, launcher and container. It exits "
      "with 1 if it finds an error. Between two hosts it also compares them, and loads every pair "
      "of ports for up to a second.",
      "  adverb doctor                  this host\n"
      "  srun adverb doctor             with the limits that a job gets\n"
      "  adverb doctor --sample 30      while a job runs, for errors and packet loss\n"
      "  adverb doctor --root node7     a snapshot\n"
      "  adverb doctor --listen         on node1\n"
      "  adverb doctor node1            on another host: both, and the way between\n");
  declare(arguments);
  if (!arguments.parse(words)) {
    return 0;
  }
  const Expectations expected{.gigabits = arguments.count("--rate", 1, 100'000),
                              .peers = arguments.count("--peers", 1, 10'000'000)};
  if (arguments.given("--listen") || arguments.given("HOST")) {
    try {
      return check_two_hosts(arguments, expected);
    } catch (const Interrupted&) {
      return 1;  // The program then dies of the signal.
    }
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
