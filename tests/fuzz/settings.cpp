// The input is lines of NAME=VALUE. Each is refused and changes nothing, or changes one setting to
// a value that can be read and set again.

#include "engine/settings.hpp"

#include <algorithm>
#include <array>

#include "tests/fuzz/target.hpp"

namespace adverb::fuzz {
namespace {

using engine::Setting;
using engine::Settings;

std::vector<const Setting*> differences(const Settings& left, const Settings& right) {
  std::vector<const Setting*> rows;
  for (const Setting& row : engine::setting_table()) {
    if (row.show(left) != row.show(right)) {
      rows.push_back(&row);
    }
  }
  return rows;
}

template <class Change>
bool check(Settings& settings, Change change) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): `change` changes the original.
  const Settings before = settings;
  try {
    change();
  } catch (const os::Error& error) {
    require(error.code() == ADV_ERR_BAD_SETTING, error.message());
    require_readable(error);
    require(differences(before, settings).empty(), error.message());
    return false;
  }
  const std::vector<const Setting*> changed = differences(before, settings);
  require(changed.size() <= 1);
  // A secret is never shown, and a path is free text whose quotes would be taken off again.
  if (!changed.empty() && !std::string_view(changed[0]->name).starts_with("SECRET")) {
    const std::string shown = changed[0]->show(settings);
    Settings again = before;
    engine::set_setting(again, changed[0]->name, shown);
    require(differences(again, settings).empty(), shown);
  }
  return true;
}

bool apply(Settings& settings, std::string_view line) {
  const std::size_t equals = std::min(line.find('='), line.size());
  const std::string_view value = line.substr(std::min(equals + 1, line.size()));
  const std::string variable = "ADVERB_" + std::string(line);
  const std::array<const char*, 2> environment{variable.c_str(), nullptr};
  Settings inherited = settings;
  check(inherited, [&] {
    for (const std::string& warning : engine::apply_environment(inherited, environment.data())) {
      require_readable({ADV_ERR_BAD_SETTING, warning});
    }
  });
  return check(settings, [&] { engine::set_setting(settings, line.substr(0, equals), value); });
}

}  // namespace

bool run(std::string_view input) {
  Settings settings = engine::default_settings();
  bool accepted = true;
  // More lines than this show nothing new, and are slow.
  for (int lines = 0; lines < 3 && !input.empty(); ++lines) {
    const std::string_view line = input.substr(0, input.find('\n'));
    input.remove_prefix(std::min(line.size() + 1, input.size()));
    accepted &= apply(settings, line);
  }
  return accepted;
}

std::vector<std::string> seeds() {
  std::vector<std::string> lines{"device = 'mlx5_0:1'\nPKEY=0x8001", "TIMEOUT=1.5min\nLOG=debug",
                                 "RENDEZVOUS_FROM=1.5MiB\nMTU=4k", "INTERFACE=ib0\nGID_INDEX=3",
                                 "INTERFACE=^=lo,ib*,10.0.0.0/8,fd00::/64\nPORTS=7-9,40000"};
  for (const Setting& row : engine::setting_table()) {
    lines.push_back(std::string(row.name) + '=' + row.default_value);
  }
  return lines;
}

}  // namespace adverb::fuzz
