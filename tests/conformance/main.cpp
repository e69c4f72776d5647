#include <algorithm>
#include <iostream>

#include "tests/conformance/suite.hpp"

namespace adverb::conformance {
namespace {

bool choose(std::string_view name) {
  const std::vector<Target> known = targets();
  const auto found = std::ranges::find(known, name, &Target::name);
  if (found == known.end()) {
    std::cerr << "Name one target, after any GoogleTest options:";
    for (const Target& each : known) {
      std::cerr << ' ' << each.name;
    }
    std::cerr << '\n';
    return false;
  }
  // Under emulation, loading it would take about as long as the rest of a case.
  if (found->lab()) {
    preload_verbs();
  }
  register_cases(*found, "", [](const Case&) { return true; });
  return true;
}

}  // namespace

}  // namespace adverb::conformance

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  return adverb::conformance::choose(argc == 2 ? argv[1] : "") ? RUN_ALL_TESTS() : 2;
}
