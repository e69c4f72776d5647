#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace adverb::tools {

/// The columns that output is laid out for, unless a terminal has more.
inline constexpr std::size_t kNarrowest = 80;

enum class Style { kBold, kRed, kYellow, kGreen, kFaint };

/// Where output goes.
struct Terminal {
  /// Colour needs a terminal that is not dumb, and NO_COLOR unset or empty.
  [[nodiscard]] static Terminal standard_output();

  [[nodiscard]] std::string paint(Style style, std::string_view text) const;

  bool interactive = false;
  bool colour = false;
  std::size_t width = kNarrowest;
};

/// The columns that `text` takes, colours aside.
[[nodiscard]] std::size_t width_of(std::string_view text);

/// `lead`, then `text` broken at spaces into lines of `width`. Later lines are indented by
/// `indent`, or else as far as `lead` is long.
[[nodiscard]] std::string wrap(std::string_view lead, std::string_view text, std::size_t width,
                               std::size_t indent = std::string::npos);

/// Rows in aligned columns. `alignment` has an 'r' for each column to align to the right.
[[nodiscard]] std::string table(const std::vector<std::vector<std::string>>& rows,
                                std::string_view alignment = "");

/// `text` as one word of a shell command, safe to print and to paste.
[[nodiscard]] std::string shell_word(std::string_view text);

}  // namespace adverb::tools
