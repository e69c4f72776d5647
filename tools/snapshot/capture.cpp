#include "tools/snapshot/capture.hpp"

#include <strings.h>

#include <algorithm>

#include "engine/settings.hpp"
#include "tools/host/read.hpp"
#include "tools/host/words.hpp"
#include "tools/watch/sample.hpp"

namespace adverb::tools {
namespace {

void note(const Tree::Seen& seen, Entries& entries) {
  using Kind = Tree::Seen::Kind;
  // If a device changes meanwhile, one path may be a link and then a folder. Nothing may be
  // written through the link.
  if (const std::string parent = seen.path.substr(0, seen.path.rfind('/')); !parent.empty()) {
    const auto found = entries.find(parent);
    if (found == entries.end() || found->second.kind != Entry::Kind::kFolder) {
      return;
    }
  }
  const Entry entry{.kind = seen.kind == Kind::kFolder ? Entry::Kind::kFolder
                            : seen.kind == Kind::kLink ? Entry::Kind::kLink
                                                       : Entry::Kind::kFile,
                    .content = seen.content,
                    .error = seen.error};
  Entry& known = entries.emplace(seen.path, entry).first->second;
  if (seen.kind == Kind::kFile && known.kind == Entry::Kind::kFile) {
    known = entry;
  }
}

// An ADVERB_* name that is no setting may be the secret's, misspelt.
bool may_be_secret(const std::string& name) {
  constexpr std::string_view kPrefix = "ADVERB_";
  return name.starts_with(kPrefix) &&
         std::ranges::none_of(engine::setting_table(), [&](const engine::Setting& setting) {
           return !contains(setting.name, "SECRET") &&
                  strcasecmp(setting.name, name.c_str() + kPrefix.size()) == 0;
         });
}

// The names stay, so that the doctor still reports them.
std::string without_secrets(std::string_view environment) {
  std::string kept;
  for (const std::string_view variable : split(environment, {"\0", 1})) {
    const std::string name(variable.substr(0, variable.find('=')));
    kept.append(may_be_secret(name) ? name + "=" : std::string(variable)).push_back('\0');
  }
  return kept;
}

// Root sees where the kernel lies in memory, which is kept secret from everyone else.
std::string without_kernel_addresses(std::string_view symbols) {
  std::string kept;
  for (const std::string_view line : split(symbols, "\n")) {
    const std::size_t digits = std::min(line.find(' '), line.size());
    kept.append(digits, '0').append(line.substr(digits)).push_back('\n');
  }
  return kept;
}

}  // namespace

Entries capture(Tree tree) {
  Entries entries;
  tree.observe([&](const Tree::Seen& seen) { note(seen, entries); });
  static_cast<void>(read_host(tree));
  static_cast<void>(Sampler().take(tree));
  const auto clean = [&](const char* path, std::string (*filter)(std::string_view)) {
    if (const auto found = entries.find(tree.resolve(path)); found != entries.end()) {
      found->second.content = filter(found->second.content);
    }
  };
  clean("/proc/self/environ", without_secrets);
  clean("/proc/kallsyms", without_kernel_addresses);
  return entries;
}

}  // namespace adverb::tools
