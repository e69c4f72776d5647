// Puts a snapshot on disk, whole or not at all, and never over anything. These throw if they
// cannot, or if the process is interrupted.
#pragma once

#include <string>
#include <string_view>

#include "tools/snapshot/capture.hpp"

namespace adverb::tools {

/// `path` may be an empty folder.
void save_folder(const std::string& path, const Entries& entries);

void save_file(const std::string& path, std::string_view bytes);

}  // namespace adverb::tools
