#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

namespace adverb::perf {

/// A mistake on the command line: exit status 2.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Makes text from the user or the peer safe to print: all but printable ASCII becomes `\xNN`.
[[nodiscard]] std::string printable(std::string_view text);

/// Writes `text` to standard output at once. Throws if it cannot.
void print_now(std::string_view text);

}  // namespace adverb::perf
