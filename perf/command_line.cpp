#include "perf/command_line.hpp"

#include <fmt/core.h>
#include <getopt.h>

#include <algorithm>
#include <sstream>
#include <vector>

#include "perf/text.hpp"

namespace adverb::perf {
namespace {

// What getopt_long returns for a word that is no option, and for the first long name.
constexpr int kOperand = 1;
constexpr int kFirstName = 256;

struct Known {
  [[nodiscard]] std::string key() const {
    return letter != 0 ? fmt::format("-{}", letter) : "--" + name;
  }
  [[nodiscard]] std::string spellings() const {
    return letter != 0 ? fmt::format("-{} (--{})", letter, name) : key();
  }

  char letter = 0;
  std::string name;
  int argument = no_argument;
  std::string objection;  ///< Empty if the test takes it.
};

std::string objection_to(Applies scope, const Test& test) {
  if (applies(scope, test)) {
    return "";
  }
  const char* reason = scope == Applies::kBandwidth       ? "it is for the _bw tests"
                       : scope == Applies::kSendBandwidth ? "it is for send_bw"
                       : scope == Applies::kAtomic        ? "it is for the atomic tests"
                       : scope == Applies::kSweep         ? "an atomic operation is always 8 bytes"
                                                          : "only sends and writes go inline";
  return fmt::format("does not apply to {}: {}. Leave it out.", test.name, reason);
}

std::vector<Known> options_in(std::span<const OptionGroup> groups, const Test& test) {
  std::vector<Known> known;
  for (const OptionGroup& group : groups) {
    for (const OptionRow& row : group.rows) {
      known.push_back({row.letter, row.name, *row.value != 0 ? required_argument : no_argument,
                       objection_to(row.scope, test)});
    }
  }
  return known;
}

std::vector<Known> known_options(const Test& test) {
  std::vector<Known> known = options_in(option_groups(), test);
  for (const Refusal& refusal : refusals()) {
    std::istringstream names{std::string(refusal.names)};
    for (std::string name; names >> name;) {
      const bool lettered = name[1] == ',';
      known.push_back({lettered ? name[0] : '\0', name.substr(lettered ? 2 : 0), optional_argument,
                       fmt::format("is not supported: {}", refusal.reason)});
    }
  }
  return known;
}

const Known* find(const std::vector<Known>& known, int code) {
  if (code >= kFirstName) {
    return &known.at(code - kFirstName);
  }
  const auto found = std::ranges::find(known, static_cast<char>(code), &Known::letter);
  return code == 0 || found == known.end() ? nullptr : &*found;
}

// `code` is getopt's optopt, and `word` the last word that it has finished.
[[noreturn]] void reject(const std::vector<Known>& known, int code, std::string_view word) {
  if (const Known* option = find(known, code)) {
    const char* slip = option->argument == no_argument ? "takes no value." : "needs a value.";
    throw UsageError(fmt::format("{} {}", option->spellings(),
                                 option->objection.empty() ? slip : option->objection));
  }
  if (code != 0) {
    throw UsageError(printable(std::string{'-', static_cast<char>(code)}) + " is not an option.");
  }
  word = word.substr(0, word.find('='));
  std::string longer;
  for (const Known& option : known) {
    if (option.objection.empty() && word.size() > 2 && option.name.starts_with(word.substr(2))) {
      longer += (longer.empty() ? " Did you mean --" : " or --") + option.name;
    }
  }
  throw UsageError(
      fmt::format("{} is not an option.{}{}", printable(word), longer, longer.empty() ? "" : "?"));
}

std::string trimmed(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return std::string(text.substr(0, text.find_last_not_of(kBlanks) + 1));
}

std::map<std::string, std::string, std::less<>> sort_words(const std::vector<Known>& known,
                                                           const char* operand,
                                                           std::span<const char* const> arguments) {
  std::map<std::string, std::string, std::less<>> values;
  const auto add_operand = [&](const char* word) {
    if (const auto [first, added] = values.try_emplace(operand, trimmed(word)); !added) {
      throw UsageError(fmt::format(R"(There is one {}, but "{}" follows "{}".)", operand,
                                   printable(word), printable(first->second)));
    }
  };
  // The dash keeps the words in order and unchanged, and the colon keeps getopt quiet.
  std::string letters = "-:";
  std::vector<option> names;
  for (const Known& one : known) {
    names.push_back(
        {one.name.c_str(), one.argument, nullptr, kFirstName + static_cast<int>(names.size())});
    if (one.letter != 0) {
      letters += one.letter;
      letters += one.argument == required_argument ? ":" : "";
    }
  }
  names.emplace_back();
  std::vector<const char*> words{"adverb"};
  words.insert(words.end(), arguments.begin(), arguments.end());
  const int count = static_cast<int>(words.size());
  words.push_back(nullptr);

  optind = 0;
  const auto next = [&] {
    return getopt_long(count, const_cast<char* const*>(words.data()), letters.c_str(), names.data(),
                       nullptr);
  };
  for (int code = next(); code != -1; code = next()) {
    if (code == kOperand) {
      add_operand(optarg);
    } else if (code == '?' || code == ':') {
      reject(known, optopt, words[optind - 1]);
    } else if (const Known& one = *find(known, code); one.objection.empty()) {
      values[one.key()] = one.argument == no_argument ? "" : trimmed(optarg);
    } else {
      throw UsageError(one.spellings() + " " + one.objection);
    }
  }
  // What follows "--".
  for (int index = optind; index < count; ++index) {
    add_operand(words[index]);
  }
  return values;
}

}  // namespace

CommandLine::CommandLine(const Test& test, std::span<const char* const> arguments)
    : values_(sort_words(known_options(test), "HOST", arguments)) {}

CommandLine::CommandLine(std::span<const OptionGroup> groups, const char* operand,
                         std::span<const char* const> arguments)
    : values_(sort_words(options_in(groups, {}), operand, arguments)) {}

std::optional<std::string> CommandLine::text(std::string_view name) const {
  const auto found = values_.find(name);
  return found == values_.end() ? std::nullopt : std::optional(found->second);
}

void CommandLine::refuse(std::string_view name, std::string_view takes) const {
  throw UsageError(fmt::format("{}: \"{}\" is not a valid value. It takes {}.", name,
                               printable(text(name).value_or("")), takes));
}

}  // namespace adverb::perf
