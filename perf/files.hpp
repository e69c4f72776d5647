#pragma once

#include <string>
#include <string_view>

namespace adverb::perf {

/// Throws UsageError, which names `option`, unless `path` could be written now. It changes nothing.
void expect_writable(std::string_view option, const std::string& path);

/// Replaces what `path` holds. Throws if it cannot.
void write_file(const std::string& path, std::string_view text);

}  // namespace adverb::perf
