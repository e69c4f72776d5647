#pragma once

#include <span>
#include <string>
#include <string_view>

#include "perf/tests.hpp"

namespace adverb::perf {

/// The tests to which an option means something.
enum class Applies { kAlways, kBandwidth, kSendBandwidth, kAtomic, kSendOrWrite, kSweep };

[[nodiscard]] bool applies(Applies scope, const Test& test);

/// An option of the measuring commands.
struct OptionRow {
  char letter;        ///< 0 for none.
  const char* name;   ///< Without its dashes.
  const char* value;  ///< What the help calls its value. Empty for a flag.
  const char* help;
  Applies scope = Applies::kAlways;
};

struct OptionGroup {
  const char* heading;
  std::span<const OptionRow> rows;
};

[[nodiscard]] std::span<const OptionGroup> option_groups();
/// Those among them that choose the RDMA port.
[[nodiscard]] OptionGroup port_options();

/// Options of perftest that have no honest meaning here.
struct Refusal {
  std::string_view names;  ///< Long names between spaces, each after "X," if it has a letter.
  const char* reason;
};

[[nodiscard]] std::span<const Refusal> refusals();

/// What --help prints. It fits 80 columns.
[[nodiscard]] std::string help_for(const Test& test);
[[nodiscard]] std::string help_for(const OptionGroup& group, const Test& test);

}  // namespace adverb::perf
