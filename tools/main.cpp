#include <fmt/core.h>

#include <algorithm>
#include <span>
#include <string>
#include <string_view>

#include "adverb/adverb.h"
#include "perf/command.hpp"
#include "perf/text.hpp"

namespace {

namespace perf = adverb::perf;

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

std::string help() {
  std::string text =
      "Usage: adverb COMMAND [OPTIONS] [HOST]\n"
      "       adverb --help | --version\n\n"
      "Commands that measure, each a server without HOST and a client with it:\n";
  for (const perf::Test& test : perf::kTests) {
    text += fmt::format("  {:<12}{}\n", test.name, test.summary);
  }
  return text +
         "\nExamples:\n"
         "  adverb send_lat --local        both sides on this machine\n"
         "  adverb write_bw -a             on node1\n"
         "  adverb write_bw -a node1       on another host\n\n"
         "`adverb COMMAND --help` lists the options.\n";
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) {
    fmt::print(stderr, "{}", help());
    return kWrongUsage;
  }
  const std::string_view name = argv[1];
  std::string program = "adverb";
  try {
    const auto* test = std::ranges::find(perf::kTests, name, &perf::Test::name);
    if (test != perf::kTests.end()) {
      program += fmt::format(" {}", name);
      perf::run_command(*test, std::span<const char* const>(argv + 2, argv + argc));
    } else if (name == "--help" || name == "-h" || name == "help") {
      perf::print_now(help());
    } else if (name == "--version" || name == "-V") {
      perf::print_now(fmt::format("adverb {}\n", adv_version()));
    } else {
      throw perf::UsageError(fmt::format("\"{}\" is not a command.", perf::printable(name)));
    }
  } catch (const perf::UsageError& error) {
    fmt::print(stderr, "{0}: {1}\nSee `{0} --help`.\n", program, error.what());
    return kWrongUsage;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}: {}\n", program, error.what());
    return kFailure;
  }
  return 0;
}
