#include "tools/cli/arguments.hpp"

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <vector>

#include "adverb/adverb.h"
#include "os/text.hpp"
#include "tools/cli/terminal.hpp"

namespace adverb::tools {
namespace {

constexpr std::size_t kHelpColumn = 24;

// Reads a number off the front of `text`.
template <class Number>
std::optional<Number> take_number(std::string& text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  text.erase(0, end - text.data());
  CLI::detail::trim(text);
  return error == std::errc() ? std::optional(number) : std::nullopt;
}

}  // namespace

struct Arguments::State {
  void describe(std::string names, const std::string& help) {
    if (const std::size_t comma = names.find(','); comma != std::string::npos) {
      names.insert(comma + 1, " ");
    }
    options +=
        wrap(fmt::format("  {:<{}}  ", names, kHelpColumn - 4), help, kNarrowest, kHelpColumn);
  }

  CLI::App parser;
  std::string usage;
  std::string about;
  std::string examples;
  std::string options;
};

Arguments::Arguments(std::string usage, std::string about, std::string examples)
    : state_(std::make_unique<State>()) {
  state_->usage = std::move(usage);
  state_->about = std::move(about);
  state_->examples = std::move(examples);
}

Arguments::~Arguments() = default;

void Arguments::flag(const std::string& names, const std::string& help) {
  state_->parser.add_flag(names)->disable_flag_override();
  state_->describe(names, help);
}

void Arguments::option(const std::string& names, const std::string& value,
                       const std::string& help) {
  state_->parser.add_option(names)->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  state_->describe(names + " " + value, help);
}

void Arguments::positional(const std::string& name, const std::string& help) {
  state_->parser.add_option(name);
  state_->describe(name, help);
}

bool Arguments::parse(Words words) {
  state_->parser.set_version_flag("-V,--version", "");
  try {
    state_->parser.parse(std::vector<std::string>(words.rbegin(), words.rend()));
    return true;
  } catch (const CLI::CallForHelp&) {
    state_->describe("-h,--help", "Prints this help.");
    perf::print_now(fmt::format("Usage: adverb {}\n\n{}\nOptions:\n{}\nExamples:\n{}",
                                state_->usage, wrap("", state_->about, kNarrowest), state_->options,
                                state_->examples));
    return false;
  } catch (const CLI::CallForVersion&) {
    perf::print_now(fmt::format("adverb {}\n", adv_version()));
    return false;
  } catch (const CLI::ParseError& error) {
    throw UsageError(os::printable(error.what()) + ".");
  }
}

bool Arguments::given(const std::string& name) const { return state_->parser.count(name) > 0; }

std::optional<std::string> Arguments::text(const std::string& name) const {
  if (!given(name)) {
    return std::nullopt;
  }
  std::string value = state_->parser.get_option(name)->results().back();
  if (value.empty()) {
    throw UsageError(name + " is empty. Give it a value, or leave it out.");
  }
  return value;
}

std::optional<std::uint64_t> Arguments::count(const std::string& name, std::uint64_t least,
                                              std::uint64_t most) const {
  std::optional<std::string> rest = text(name);
  if (!rest) {
    return std::nullopt;
  }
  const auto number = take_number<std::uint64_t>(CLI::detail::trim(*rest));
  if (!number || !rest->empty() || *number < least || *number > most) {
    refuse(name, fmt::format("a whole number from {} to {}", least, most));
  }
  return number;
}

std::optional<double> Arguments::seconds(const std::string& name, double least, double most) const {
  std::optional<std::string> rest = text(name);
  if (!rest) {
    return std::nullopt;
  }
  const auto number = take_number<double>(CLI::detail::trim(*rest));
  for (const auto& [unit, scale] :
       {std::pair{"", 1.0}, {"s", 1.0}, {"ms", 0.001}, {"min", 60.0}, {"h", 3600.0}}) {
    if (number && CLI::detail::to_lower(*rest) == unit && *number * scale >= least &&
        *number * scale <= most) {
      return *number * scale;
    }
  }
  refuse(name, fmt::format("a time from {} to {} seconds, such as 2, 0.5 or 500ms", least, most));
}

void Arguments::refuse(const std::string& name, std::string_view takes) const {
  throw UsageError(fmt::format("{}: \"{}\" is not a valid value. It takes {}.", name,
                               os::printable(text(name).value_or("")), takes));
}

}  // namespace adverb::tools
