#include "tools/cli/terminal.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>

#include "os/text.hpp"

namespace adverb::tools {
namespace {

// Longer lines of prose are hard to read.
constexpr std::size_t kWidest = 120;

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

Terminal Terminal::standard_output() {
  Terminal terminal;
  terminal.interactive = isatty(STDOUT_FILENO) == 1 && variable("TERM") != "dumb";
  terminal.colour = terminal.interactive && variable("NO_COLOR").empty();
  if (winsize size{}; ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0) {
    terminal.width = std::clamp<std::size_t>(size.ws_col, kNarrowest, kWidest);
  }
  return terminal;
}

std::string Terminal::paint(Style style, std::string_view text) const {
  constexpr std::array kCodes{"1", "1;31", "1;33", "1;32", "2"};
  return colour ? fmt::format("\x1b[{}m{}\x1b[0m", kCodes.at(static_cast<std::size_t>(style)), text)
                : std::string(text);
}

std::size_t width_of(std::string_view text) {
  std::size_t width = 0;
  bool in_code = false;
  for (const char c : text) {
    in_code = in_code || c == '\x1b';
    width += !in_code && (c & 0xc0) != 0x80 ? 1 : 0;
    in_code = in_code && c != 'm';
  }
  return width;
}

std::string wrap(std::string_view lead, std::string_view text, std::size_t width,
                 std::size_t indent) {
  std::string lines(lead);
  std::size_t column = width_of(lead);
  indent = indent == std::string::npos ? column : indent;
  for (std::string_view gap; !text.empty(); gap = " ") {
    const std::string_view word = text.substr(0, text.find(' '));
    text.remove_prefix(std::min(text.size(), word.size() + 1));
    if (column > indent && column + gap.size() + width_of(word) > width) {
      lines.append("\n").append(indent, ' ');
      column = indent;
      gap = "";
    }
    lines.append(gap).append(word);
    column += gap.size() + width_of(word);
  }
  return lines + "\n";
}

std::string table(const std::vector<std::vector<std::string>>& rows, std::string_view alignment) {
  std::vector<std::size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], width_of(row[column]));
    }
  }
  std::string text;
  for (const auto& row : rows) {
    std::string line;
    for (std::size_t column = 0; column < row.size(); ++column) {
      const std::size_t padding = widths[column] - width_of(row[column]);
      const bool right = column < alignment.size() && alignment[column] == 'r';
      line.append(right ? padding : 0, ' ').append(row[column]);
      line.append((right ? 0 : padding) + 2, ' ');
    }
    text.append(line, 0, line.find_last_not_of(' ') + 1).append("\n");
  }
  return text;
}

std::string shell_word(std::string_view text) {
  const auto plain = [](char c) {
    return std::isalnum(c & 0xff) != 0 ||
           std::string_view("_-./:,=+@").find(c) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, plain)) {
    return std::string(text);
  }
  std::string word = "'";
  for (const char c : os::printable(text)) {
    word += c == '\'' ? std::string("'\\''") : std::string(1, c);
  }
  return word + "'";
}

}  // namespace adverb::tools
