#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "perf/option_table.hpp"

namespace adverb::perf {

/// The words after a test's name, sorted by option. It reads them as perftest does: values may be
/// joined, letters bundled, long names shortened, and options may follow the host. The last wins.
class CommandLine {
 public:
  /// Throws UsageError for an option that is unknown, refused or not for this test.
  CommandLine(const Test& test, std::span<const char* const> arguments);
  /// For a command with options of its own. `operand` names the one word that is no option.
  CommandLine(std::span<const OptionGroup> groups, const char* operand,
              std::span<const char* const> arguments);

  /// `name` is "HOST" or that operand, or an option as "-s" or, if it has no letter, "--check".
  [[nodiscard]] std::optional<std::string> text(std::string_view name) const;
  [[nodiscard]] bool given(std::string_view name) const { return values_.contains(name); }

  /// Throws UsageError, which says that the value of `name` is bad.
  [[noreturn]] void refuse(std::string_view name, std::string_view takes) const;

 private:
  std::map<std::string, std::string, std::less<>> values_;
};

}  // namespace adverb::perf
