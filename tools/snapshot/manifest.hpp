// The file at the top of a snapshot. Every later version must read it: see docs/snapshots.md.
#pragma once

#include <map>
#include <optional>
#include <string>

namespace adverb::tools {

inline constexpr const char* kManifestPath = "/adverb-snapshot.json";
/// It rises only with a change that would make an older program misread a snapshot.
inline constexpr unsigned kSnapshotFormat = 1;

struct Manifest {
  std::string version;  ///< Of the program that wrote it.
  bool masked = false;
  std::map<std::string, int> unreadable;  ///< Each path's errno.
};

[[nodiscard]] std::string manifest_text(const Manifest& manifest);

/// Empty if `folder` has none. Throws UsageError if it is damaged or of a newer format.
[[nodiscard]] std::optional<Manifest> read_manifest(const std::string& folder);

}  // namespace adverb::tools
