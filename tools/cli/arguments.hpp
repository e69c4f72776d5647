#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "perf/text.hpp"

namespace adverb::tools {

using perf::UsageError;

/// What follows `adverb COMMAND`.
using Words = std::span<const char* const>;

/// One command's options. Declare them, parse, then ask for each by any of its names.
class Arguments {
 public:
  /// `usage` follows "adverb ". `about` comes before the options in the help, `examples` after.
  Arguments(std::string usage, std::string about, std::string examples);
  ~Arguments();

  /// `names` is such as "-p,--port".
  void flag(const std::string& names, const std::string& help);
  /// `value` names what it takes, such as "SECONDS".
  void option(const std::string& names, const std::string& value, const std::string& help);
  void positional(const std::string& name, const std::string& help);

  /// Returns false if it has printed the help or the version instead. Throws UsageError, as do
  /// those below.
  [[nodiscard]] bool parse(Words words);

  [[nodiscard]] bool given(const std::string& name) const;
  /// An empty value is refused: it is an unset shell variable more often than a wish.
  [[nodiscard]] std::optional<std::string> text(const std::string& name) const;
  [[nodiscard]] std::optional<std::uint64_t> count(const std::string& name, std::uint64_t least,
                                                   std::uint64_t most) const;
  /// Takes "2", "0.5", "2s", "500ms" and "1min".
  [[nodiscard]] std::optional<double> seconds(const std::string& name, double least,
                                              double most) const;
  /// Says that the option's value is bad, and what it `takes`.
  [[noreturn]] void refuse(const std::string& name, std::string_view takes) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace adverb::tools
