#include "perf/terms.hpp"

#include <fmt/core.h>

#include "perf/text.hpp"

namespace adverb::perf {
namespace {

// Change the number whenever the sides' messages change.
constexpr std::string_view kGreeting = "adverb measuring 3";

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

std::string length_of(const Options& options) {
  if (!options.duration) {
    return fmt::format("-n {}", options.iterations);
  }
  std::string text = fmt::format("-D {}", options.duration->count());
  if (options.endless) {
    return "--run_infinitely " + text;
  }
  if (options.margin != default_margin(*options.duration)) {
    text += fmt::format(" -f {}", options.margin.count());
  }
  return text;
}

}  // namespace

std::string terms_of(const Options& options, std::string_view protocol) {
  const Test& test = options.test;
  std::string terms = fmt::format("{}\n{}\n", kGreeting, test.name);
  terms += options.sizes.size() > 1 ? "-a\n" : fmt::format("-s {}\n", options.sizes.front());
  terms += length_of(options) + "\n";
  terms += fmt::format("-q {}\n", options.connections);
  terms += options.bidirectional ? "-b\n" : "no -b\n";
  terms += options.compare_swap ? "-A CMP_AND_SWAP\n" : "-A FETCH_AND_ADD\n";
  // Only in send_lat does the server's protocol carry data.
  terms += test.name == "send_lat" ? fmt::format("--protocol {}\n", protocol) : "\n";
  // Only under --check does the server need a buffer for each operation in flight.
  if (!options.check) {
    return terms + "no --check\n";
  }
  return terms + (test.latency ? "--check\n" : fmt::format("--check -t {}\n", options.depth));
}

std::optional<std::string> disagreement(std::string_view server, std::string_view client) {
  if (server == client) {
    return std::nullopt;
  }
  if (take_line(server) != take_line(client)) {
    return "the peer is another program, or another version of adverb. Run the same on both sides.";
  }
  std::string message = "the two sides differ. Give both the same test and options.";
  for (bool first = true; !server.empty() || !client.empty(); first = false) {
    const std::string_view servers = take_line(server);
    const std::string_view clients = take_line(client);
    if (servers != clients) {
      message += fmt::format("\n  The server has {}, the client {}.", printable(servers),
                             printable(clients));
      // Different tests have different defaults, which nobody typed.
      if (first) {
        break;
      }
    }
  }
  return message;
}

}  // namespace adverb::perf
