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
  Instance(const Target& on, void (*body)()) : body_(body) { chosen = on; }

 private:
  void TestBody() override { body_(); }

  void (*body_)();
};

}  // namespace

const Target& target() { return chosen; }

bool add_case(const Case& added) {
  cases().push_back(added);
  return true;
}

void register_cases(const Target& on, const std::string& prefix,
                    const std::function<bool(const Case&)>& wanted) {
  chosen = on;
  for (const Case& each : cases()) {
    if (wanted(each) && each.applies()) {
      testing::RegisterTest((prefix + each.suite).c_str(), each.name, nullptr, nullptr, each.file,
                            each.line, [on, body = each.body] { return new Instance(on, body); });
    }
  }
}

}  // namespace adverb::conformance
