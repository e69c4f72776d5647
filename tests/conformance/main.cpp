#include <algorithm>
#include <iostream>

#include "tests/conformance/suite.hpp"

namespace adverb::conformance {
namespace {

Target chosen;

std::vector<Case>& cases() {
  static std::vector<Case> all;
  return all;
}

class Instance : public testing::Test {
 public:
  explicit Instance(void (*body)()) : body_(body) {}

 private:
  void TestBody() override { body_(); }

  void (*body_)();
};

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
  chosen = *found;
  // Under emulation, loading it would take about as long as the rest of a case.
  if (chosen.lab()) {
    preload_verbs();
  }
  for (const Case& each : cases()) {
    if (each.applies()) {
      testing::RegisterTest(each.suite, each.name, nullptr, nullptr, each.file, each.line,
                            [body = each.body] { return new Instance(body); });
    }
  }
  return true;
}

}  // namespace

const Target& target() { return chosen; }

bool add_case(const Case& added) {
  cases().push_back(added);
  return true;
}

}  // namespace adverb::conformance

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  return adverb::conformance::choose(argc == 2 ? argv[1] : "") ? RUN_ALL_TESTS() : 2;
}
