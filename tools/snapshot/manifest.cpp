#include "tools/snapshot/manifest.hpp"

#include <fmt/core.h>

#include <cerrno>
#include <charconv>

#include "os/error.hpp"
#include "os/text.hpp"
#include "tools/cli/json.hpp"
#include "tools/host/tree.hpp"

namespace adverb::tools {
namespace {

constexpr int kLargestErrno = 4095;

// A path is bytes, and JSON holds only Unicode.
std::string encode(std::string_view path) {
  std::string text;
  for (const char c : path) {
    text += c >= ' ' && c <= '~' && c != '%' ? std::string(1, c) : fmt::format("%{:02X}", c & 0xff);
  }
  return text;
}

std::string decode(std::string_view text) {
  std::string path;
  while (!text.empty()) {
    unsigned char byte = 0;
    const bool escape = text.size() >= 3 && text[0] == '%' &&
                        std::from_chars(&text[1], &text[2] + 1, byte, 16).ptr == &text[2] + 1;
    path += escape ? static_cast<char>(byte) : text[0];
    text.remove_prefix(escape ? 3 : 1);
  }
  return path;
}

[[noreturn]] void refuse_damaged(const std::string& folder, std::string_view cause) {
  throw perf::UsageError(fmt::format(
      "{}{}: {}. Copy or save the snapshot again, or delete this file to read the rest.",
      os::printable(folder), kManifestPath, cause));
}

// Refers into `object`, since copying a value recurses as deep as it is nested.
const Json& member(const Json& object, const char* name) {
  static const Json absent;
  const auto found = object.find(name);
  return found != object.end() ? *found : absent;
}

}  // namespace

std::string manifest_text(const Manifest& manifest) {
  Json unreadable = Json::array();
  for (const auto& [path, error] : manifest.unreadable) {
    unreadable.push_back({{"path", encode(path)}, {"errno", error}});
  }
  const Json document{{"format", kSnapshotFormat},
                      {"version", manifest.version},
                      {"masked", manifest.masked},
                      {"unreadable", unreadable}};
  return document.dump(2) + "\n";
}

std::optional<Manifest> read_manifest(const std::string& folder) {
  const Tree tree(folder);
  if (!tree.exists(kManifestPath)) {
    return std::nullopt;
  }
  // By lines, since with many devices it is longer than any value that `read` takes.
  const auto lines = tree.lines(kManifestPath, [](std::string_view) { return true; });
  if (!lines) {
    refuse_damaged(folder, "cannot be read: " + os::errno_text(tree.read(kManifestPath).error));
  }
  std::string text;
  for (const std::string& line : *lines) {
    text.append(line).push_back('\n');
  }
  constexpr int kDeepest = 16;
  const auto shallow = [](int depth, Json::parse_event_t, Json&) { return depth < kDeepest; };
  const Json document = Json::parse(text, shallow, false);
  const Json& format = member(document, "format");
  if (!format.is_number_unsigned() || format == 0) {
    refuse_damaged(folder, document.is_discarded() ? "it is not JSON" : "it names no format");
  }
  const Json& version = member(document, "version");
  Manifest manifest{.version = version.is_string() ? version.get<std::string>() : "(unknown)",
                    .masked = member(document, "masked") == true};
  if (format.get<std::uint64_t>() > kSnapshotFormat) {
    throw perf::UsageError(fmt::format(
        "{} is a snapshot of format {}, saved by adverb {}. This program reads formats up to {}. "
        "Use a newer adverb.",
        os::printable(folder), format.get<std::uint64_t>(), os::printable(manifest.version),
        kSnapshotFormat));
  }
  for (const Json& file : member(document, "unreadable")) {
    const Json& path = member(file, "path");
    const Json& error = member(file, "errno");
    if (!path.is_string() || !error.is_number_unsigned() || error == 0 ||
        error.get<std::uint64_t>() > kLargestErrno) {
      refuse_damaged(folder, "an item of \"unreadable\" lacks its path or errno");
    }
    manifest.unreadable[decode(path.get<std::string>())] = error.get<int>();
  }
  return manifest;
}

}  // namespace adverb::tools
