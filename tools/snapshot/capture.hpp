#pragma once

#include <map>
#include <string>

#include "tools/host/tree.hpp"

namespace adverb::tools {

/// A folder, link or file of a snapshot.
struct Entry {
  enum class Kind { kFolder, kLink, kFile };

  Kind kind = Kind::kFile;
  std::string content;  ///< A file's bytes, or a link's target.
  int error = 0;        ///< Why the file could not be read. It is then empty.
};

/// By the host's path. Each one's parent is a folder among them, and comes first.
using Entries = std::map<std::string, Entry>;

/// All that the commands read of `tree`, which must not have been read yet, without secrets.
[[nodiscard]] Entries capture(Tree tree);

}  // namespace adverb::tools
