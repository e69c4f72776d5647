#include <fmt/core.h>

#include <map>

#include "os/text.hpp"
#include "tools/watch/printing.hpp"

namespace adverb::tools {
namespace {

// A value must be UTF-8, and has only these three escapes.
std::string label(std::string_view name, std::string_view value) {
  std::string text = fmt::format("{}=\"", name);
  for (std::size_t end = 0; end != std::string_view::npos; value.remove_prefix(end + 1)) {
    end = value.find('\n');
    for (const char c : os::printable(value.substr(0, end))) {
      text.append(c == '\\' || c == '"' ? "\\" : "").push_back(c);
    }
    text += end != std::string_view::npos ? "\\n" : "";
  }
  return text + '"';
}

// Keeps each metric's lines together, under one heading.
class Exposition {
 public:
  void add(const std::string& name, std::string_view help, std::string_view labels,
           std::optional<std::uint64_t> value) {
    if (!value) {
      return;
    }
    std::string& lines = metrics_[name];
    if (lines.empty()) {
      lines = fmt::format("# HELP adverb_{0} {1}\n# TYPE adverb_{0} {2}\n", name, help,
                          name.ends_with("_total") ? "counter" : "gauge");
    }
    lines += fmt::format("adverb_{}{} {}\n", name,
                         labels.empty() ? "" : fmt::format("{{{}}}", labels), *value);
  }

  void add(const std::string& owner, std::string_view which, std::string_view labels,
           const Flow& flow) {
    const auto help = [&](const char* what) { return fmt::format("{}, {}.", what, which); };
    add(owner + "_transmit_bytes_total", help("Bytes sent"), labels, flow.out.bytes);
    add(owner + "_receive_bytes_total", help("Bytes received"), labels, flow.in.bytes);
    add(owner + "_transmit_packets_total", help("Packets sent"), labels, flow.out.packets);
    add(owner + "_receive_packets_total", help("Packets received"), labels, flow.in.packets);
  }

  [[nodiscard]] std::string text() const {
    std::string all;
    for (const auto& [name, lines] : metrics_) {
      all += lines;
    }
    return all;
  }

 private:
  std::map<std::string, std::string> metrics_;
};

}  // namespace

std::string prometheus_text(const Sample& sample) {
  constexpr std::uint64_t kBytesPerMegabit = 125'000;
  Exposition metrics;
  metrics.add("ports", "The number of RDMA ports.", "", sample.ports.size());
  for (const PortSample& port : sample.ports) {
    const PortFacts& facts = port.facts;
    const std::string labels =
        fmt::format("{},port=\"{}\"", label("device", facts.device), facts.number);
    metrics.add("port_info", "A port's fabric and interface.",
                fmt::format("{},{},{}", labels, label("fabric", facts.fabric_name()),
                            label("interface", facts.interface)),
                1);
    metrics.add("port_active", "Whether the port is active.", labels, facts.active() ? 1 : 0);
    if (facts.active() && facts.megabits != 0) {
      metrics.add("port_link_bytes_per_second", "The rate of the port's link.", labels,
                  facts.megabits * kBytesPerMegabit);
    }
    metrics.add("port", "by RDMA or IPoIB", labels, port.total);
    for (const auto& [name, value] : port.errors) {
      metrics.add("port_errors_total", "Errors, by the kernel's name for their counter.",
                  fmt::format("{},{}", labels, label("counter", name)), value);
    }
  }
  for (const InterfaceSample& interface : sample.interfaces) {
    metrics.add("interface", "by IP or Soft-RoCE", label("interface", interface.name),
                interface.total);
  }
  return metrics.text();
}

}  // namespace adverb::tools
