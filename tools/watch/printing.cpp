#include "tools/watch/printing.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "os/text.hpp"
#include "topology/list.hpp"

namespace adverb::tools {
namespace {

using Row = std::vector<std::string>;

// A table must fit on a screen, and a verdict in a few lines.
constexpr std::size_t kMostOtherInterfaces = 6;
constexpr std::size_t kMostNamed = 3;

// "196 Gb/s", or where only packets are counted "12.5 kp/s".
std::string rate_text(const Count& count, double seconds) {
  if (!count.bytes && !count.packets) {
    return "?";
  }
  double rate = count.bytes ? static_cast<double>(*count.bytes) * 8 / seconds
                            : static_cast<double>(*count.packets) / seconds;
  if (rate == 0) {
    return "0";
  }
  constexpr std::array kPrefixes{"", "k", "M", "G", "T", "P"};
  std::size_t prefix = 0;
  for (; rate >= 999.5 && prefix + 1 < kPrefixes.size(); ++prefix) {
    rate /= 1000;
  }
  return fmt::format("{:.3g} {}{}/s", rate, kPrefixes[prefix], count.bytes ? 'b' : 'p');
}

struct Carrier {
  std::string name;
  Count peak;
};

// "eth0 (9.41 Gb/s)", the busiest first.
std::string carriers_text(std::vector<Carrier> carriers, double seconds) {
  std::ranges::stable_sort(carriers, std::greater(),
                           [](const Carrier& carrier) { return carrier.peak.bytes; });
  const std::size_t more = carriers.size() - std::min(carriers.size(), kMostNamed);
  carriers.resize(carriers.size() - more);
  const std::string text = topology::list(carriers, [&](const Carrier& carrier) {
    return fmt::format("{} ({})", carrier.name, rate_text(carrier.peak, seconds));
  });
  return more > 0 ? fmt::format("{} and {} more", text, more) : text;
}

std::string route_text(const Traffic& traffic) {
  std::vector<Carrier> ports;
  std::vector<Carrier> interfaces;
  for (const PortTraffic& port : traffic.ports) {
    if (port.busy) {
      ports.push_back({port.now.facts.name(), peak_of(port.rdma)});
    }
  }
  for (const InterfaceTraffic& interface : traffic.interfaces) {
    if (interface.busy) {
      interfaces.push_back({os::printable(interface.name), peak_of(interface.ip)});
    }
  }
  const std::string rdma = "by RDMA on " + carriers_text(ports, traffic.seconds);
  const std::string ip = "by TCP/IP on " + carriers_text(interfaces, traffic.seconds);
  switch (traffic.route) {
    case Route::kRdma:
      return fmt::format("Traffic goes {}.", rdma);
    case Route::kIp:
      return !ports.empty()          ? fmt::format("Nearly all traffic goes {}.", ip)
             : traffic.blind.empty() ? fmt::format("Traffic goes {}, not by RDMA.", ip)
                                     : fmt::format("Traffic goes {}.", ip);
    case Route::kBoth:
      return fmt::format("Traffic goes both {}, and {}.", rdma, ip);
    case Route::kUnknown:
      return "No traffic is seen.";
    case Route::kIdle:
      break;
  }
  return "The network is idle.";
}

std::uint64_t sum_of(const Counters& counters) {
  std::uint64_t sum = 0;
  for (const auto& [name, value] : counters) {
    sum += value;
  }
  return sum;
}

Row interface_cells(const Traffic& traffic, const std::string& name) {
  const InterfaceTraffic* interface = traffic.interface(name);
  if (interface == nullptr) {
    return {name.empty() ? "-" : os::printable(name), "-", "-"};
  }
  return {os::printable(name), rate_text(interface->ip.out, traffic.seconds),
          rate_text(interface->ip.in, traffic.seconds)};
}

Row port_row(const Terminal& terminal, const Traffic& traffic, const PortTraffic& port) {
  const PortFacts& facts = port.now.facts;
  const auto rate = [&](const Count& count) {
    return (port.estimated && count.bytes > 0U ? "~" : "") + rate_text(count, traffic.seconds);
  };
  Row row = facts.active() || port.busy
                ? Row{facts.name(), rate(port.rdma.out), rate(port.rdma.in)}
                : Row{facts.name(), terminal.paint(Style::kYellow, facts.state_name()), "-"};
  std::ranges::move(interface_cells(traffic, facts.interface), std::back_inserter(row));
  row.push_back(!port.new_errors.empty()
                    ? terminal.paint(Style::kRed, fmt::format("+{}", sum_of(port.new_errors)))
                : port.now.errors.empty() ? "-"
                                          : std::to_string(sum_of(port.now.errors)));
  return row;
}

// The busiest of those that moved anything and are not beside a port.
std::vector<const InterfaceTraffic*> other_interfaces(const Traffic& traffic) {
  std::vector<const InterfaceTraffic*> others;
  for (const InterfaceTraffic& interface : traffic.interfaces) {
    if (peak_of(interface.ip).bytes > 0U &&
        std::ranges::none_of(traffic.ports, [&](const PortTraffic& port) {
          return port.now.facts.interface == interface.name;
        })) {
      others.push_back(&interface);
    }
  }
  std::ranges::stable_sort(others, std::greater(),
                           [](const InterfaceTraffic* one) { return peak_of(one->ip).bytes; });
  others.resize(std::min(others.size(), kMostOtherInterfaces));
  std::ranges::sort(others);  // By name again, so that rows do not jump.
  return others;
}

std::vector<std::string> notes_on(const Traffic& traffic) {
  std::vector<std::string> notes;
  for (const PortTraffic& port : traffic.ports) {
    const PortFacts& facts = port.now.facts;
    if (!port.new_errors.empty()) {
      notes.push_back(fmt::format("{} has new errors: {}.", facts.name(),
                                  topology::list(port.new_errors, [](const auto& error) {
                                    return fmt::format("{} +{}", error.first, error.second);
                                  })));
    }
    if (port.now.stuck) {
      notes.push_back(fmt::format(
          "{} has 32-bit counters, which are full. Reset them: sudo perfquery -R -C {} -P {}",
          facts.name(), shell_word(facts.device), facts.number));
    }
    if (port.reset || port.is_new) {
      notes.push_back(facts.name() + (port.reset ? " had its counters reset." : " has appeared."));
    }
  }
  for (const std::string& name : traffic.gone) {
    notes.push_back(name + " is gone.");
  }
  return notes;
}

}  // namespace

std::string verdict_of(const Traffic& traffic) {
  std::string text = route_text(traffic);
  if (!traffic.blind.empty()) {
    text +=
        fmt::format(" No counter tells of RDMA on {}.",
                    topology::list(traffic.blind, [](const std::string& name) { return name; }));
  }
  return text + (traffic.ports.empty() ? " This host has no RDMA port." : "");
}

std::string traffic_text(const Terminal& terminal, const Traffic& traffic) {
  std::vector<Row> rows{{"Port", "RDMA out", "RDMA in", "Interface", "IP out", "IP in", "Errors"}};
  for (const PortTraffic& port : traffic.ports) {
    rows.push_back(port_row(terminal, traffic, port));
  }
  for (const InterfaceTraffic* interface : other_interfaces(traffic)) {
    Row& row = rows.emplace_back(Row{"-", "-", "-"});
    std::ranges::move(interface_cells(traffic, interface->name), std::back_inserter(row));
    row.emplace_back("-");
  }
  std::string text = rows.size() > 1 ? table(rows, "lrrlrrr") : "";
  for (const std::string& note : notes_on(traffic)) {
    text += wrap("", note, terminal.width, 2);
  }
  const Style style = traffic.route == Route::kRdma ? Style::kGreen
                      : traffic.route == Route::kIp || traffic.route == Route::kBoth
                          ? Style::kYellow
                          : Style::kBold;
  return text + wrap("", terminal.paint(style, verdict_of(traffic)), terminal.width);
}

}  // namespace adverb::tools
