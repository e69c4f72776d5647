#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <ctime>

#include "perf/interrupt.hpp"
#include "tools/cli/json.hpp"
#include "tools/commands.hpp"
#include "tools/host/root.hpp"
#include "tools/watch/printing.hpp"

namespace adverb::tools {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// The kernel refreshes a driver's counters only every 10 ms.
constexpr double kShortestInterval = 0.05;
constexpr double kLongestInterval = 86400;

Json count_json(const Count& count, double seconds) {
  const auto rate = [&](std::optional<std::uint64_t> amount) {
    return amount ? Json(static_cast<double>(*amount) / seconds) : Json();
  };
  return {{"bytes", or_null(count.bytes)},
          {"packets", or_null(count.packets)},
          {"bytes_per_s", rate(count.bytes)},
          {"packets_per_s", rate(count.packets)}};
}

Json traffic_json(const Traffic& traffic) {
  Json ports = Json::array();
  for (const PortTraffic& port : traffic.ports) {
    const PortFacts& facts = port.now.facts;
    ports.push_back({{"device", facts.device},
                     {"port", facts.number},
                     {"state", facts.state_name()},
                     {"interface", facts.interface},
                     {"busy", port.busy},
                     {"out", count_json(port.rdma.out, traffic.seconds)},
                     {"in", count_json(port.rdma.in, traffic.seconds)},
                     {"estimated", port.estimated},
                     {"stuck", port.now.stuck},
                     {"reset", port.reset},
                     {"errors", port.now.errors},
                     {"new_errors", port.new_errors}});
  }
  Json interfaces = Json::array();
  for (const InterfaceTraffic& interface : traffic.interfaces) {
    interfaces.push_back({{"name", interface.name},
                          {"busy", interface.busy},
                          {"out", count_json(interface.ip.out, traffic.seconds)},
                          {"in", count_json(interface.ip.in, traffic.seconds)}});
  }
  return {{"time", Seconds(std::chrono::system_clock::now().time_since_epoch()).count()},
          {"seconds", traffic.seconds},
          {"route", name_of(traffic.route)},
          {"verdict", verdict_of(traffic)},
          {"ports", ports},
          {"interfaces", interfaces}};
}

// Shows each report in place of the last on a terminal, and below it elsewhere.
class Screen {
 public:
  void show(const Traffic& traffic) {
    const Terminal terminal = Terminal::standard_output();
    const std::string report =
        terminal.paint(Style::kFaint, heading(traffic)) + "\n" + traffic_text(terminal, traffic);
    std::string lead = shown_.empty() ? "" : "\n";
    if (terminal.interactive) {
      lead = shown_.empty() ? "\r\x1b[J" : fmt::format("\r\x1b[{}A\x1b[J", rows_of(shown_));
    }
    perf::print_now(lead + report);
    shown_ = report;
  }

 private:
  static std::string heading(const Traffic& traffic) {
    const std::time_t now = std::time(nullptr);
    std::tm parts{};
    std::array<char, 16> time{};
    std::strftime(time.data(), time.size(), "%H:%M:%S", localtime_r(&now, &parts));
    return fmt::format("{}, over {:.2f} s", time.data(), traffic.seconds);
  }

  // A narrow terminal breaks lines.
  static std::size_t rows_of(std::string_view text) {
    winsize size{};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    const std::size_t columns = size.ws_col != 0 ? size.ws_col : kNarrowest;
    std::size_t rows = 0;
    for (std::size_t end = 0; (end = text.find('\n')) != std::string_view::npos;
         text.remove_prefix(end + 1)) {
      rows += std::max<std::size_t>((width_of(text.substr(0, end)) + columns - 1) / columns, 1);
    }
    return rows;
  }

  std::string shown_;
};

void follow(const Arguments& arguments) {
  const auto interval = std::chrono::duration_cast<Clock::duration>(
      Seconds(arguments.seconds("--interval", kShortestInterval, kLongestInterval).value_or(1)));
  const std::uint64_t count = arguments.count("--count", 1, UINT32_MAX).value_or(UINT64_MAX);
  const Tree unread = open_root(arguments);
  Sampler sampler;
  Screen screen;
  // The first look also reads the devices, which takes time that belongs to no interval.
  static_cast<void>(sampler.take(Tree(unread)));
  Clock::time_point then = Clock::now();
  Sample before = sampler.take(Tree(unread));
  perf::catch_interrupts();
  for (std::uint64_t reports = 0; reports < count && (reports == 0 || !perf::interrupted());
       ++reports) {
    // Ctrl-C before the first report still gives that one.
    if (!perf::pause_for(then + interval - Clock::now()) && reports > 0) {
      return;
    }
    const Clock::time_point now = Clock::now();
    Sample after = sampler.take(Tree(unread));
    const Traffic traffic = traffic_between(before, after, Seconds(now - then).count());
    if (arguments.given("--json")) {
      print_json(traffic_json(traffic), -1);
    } else {
      screen.show(traffic);
    }
    before = std::move(after);
    then = now;
  }
}

}  // namespace

int run_watch(Words words) {
  Arguments arguments(
      "watch [OPTIONS]",
      "Shows each port's RDMA traffic beside the IP traffic, and its errors, and says which way "
      "the data goes. It counts all processes of this host, and needs no root. Rates are in bits "
      "(b/s), or packets (p/s) where a driver counts no bytes; ~ marks an estimate.",
      "  adverb watch                          while a job runs; Ctrl-C ends it\n"
      "  adverb watch --interval 10 --count 1  one report on ten seconds\n"
      "  adverb watch --json >> traffic.jsonl  a log\n"
      "  adverb watch --prometheus             for node_exporter's textfile collector\n");
  arguments.option("-i,--interval", "SECONDS", "The time between reports; 1 by default.");
  arguments.option("-c,--count", "N", "Ends after N reports.");
  arguments.flag("--json", "Prints each report as one line of JSON.");
  arguments.flag("--prometheus", "Prints the totals once, in Prometheus' text format.");
  add_root_option(arguments);
  if (!arguments.parse(words)) {
    return 0;
  }
  if (!arguments.given("--prometheus")) {
    follow(arguments);
    return 0;
  }
  for (const char* other : {"--json", "--interval", "--count"}) {
    if (arguments.given(other)) {
      throw UsageError(fmt::format(
          "--prometheus prints the totals once, so it does not go with {}. Leave one out.", other));
    }
  }
  perf::print_now(prometheus_text(Sampler().take(open_root(arguments))));
  return 0;
}

}  // namespace adverb::tools
