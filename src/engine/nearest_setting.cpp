#include "engine/nearest_setting.hpp"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "engine/setting_values.hpp"

namespace adverb::engine {
namespace {

using Text = std::string_view;

// The edits that turn `typed` into `known`. Changing a letter costs as much as dropping it and
// adding another, so that a part of a name, such as GID, is nearest to the whole.
std::size_t distance(Text typed, Text known) {
  std::vector<std::size_t> row(known.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (std::size_t i = 0; i < typed.size(); ++i) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 0; j < known.size(); ++j) {
      const bool same = same_word(typed.substr(i, 1), known.substr(j, 1));
      diagonal = std::exchange(row[j + 1], same ? diagonal : std::min(row[j], row[j + 1]) + 1);
    }
  }
  return row.back();
}

Text first_word(Text name) { return name.substr(0, name.find('_')); }

}  // namespace

const Setting& nearest_setting(Text name, std::span<const Setting> table) {
  return *std::ranges::min_element(table, {}, [&](const Setting& row) {
    const Text known = row.name;
    // As a share of both lengths: otherwise the shortest names would be nearest to everything.
    const double share = static_cast<double>(distance(name, known)) /
                         static_cast<double>(name.size() + known.size());
    // The first word is the subject: LOG_LEVEL is about LOG, not SERVICE_LEVEL.
    return std::pair(!same_word(first_word(name), first_word(known)), share);
  });
}

}  // namespace adverb::engine
