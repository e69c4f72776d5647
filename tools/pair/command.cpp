#include "tools/pair/command.hpp"

#include <fmt/core.h>

#include "perf/interrupt.hpp"
#include "tools/cli/status_line.hpp"
#include "tools/host/probe.hpp"
#include "tools/host/read.hpp"
#include "tools/pair/printing.hpp"

namespace adverb::tools {
namespace {

Meeting meet(const Arguments& arguments) {
  const std::optional<std::string> server = arguments.text("HOST");
  std::optional<std::uint16_t> port;
  if (const auto given = arguments.count("--port", server ? 1 : 0, UINT16_MAX)) {
    port = static_cast<std::uint16_t>(*given);
  }
  if (server) {
    return Meeting::reach_server(*server, port);
  }
  return Meeting::await_client(port, [](std::uint16_t bound) {
    fmt::print(stderr, "Waiting for a client on port {}\n", bound);
  });
}

}  // namespace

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

}  // namespace adverb::tools
