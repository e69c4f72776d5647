#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace adverb::tools {

/// The files of a host: this one's, or those saved under a folder. Paths are the host's own, such
/// as "/sys/class/net", and no link leads out of the folder. Nothing throws or blocks: what cannot
/// be read is absent. It remembers where folders are, so make a new one to see new devices.
class Tree {
 public:
  /// Something that a call has come upon.
  struct Seen {
    enum class Kind { kFolder, kLink, kFile, kUnread };

    Kind kind;
    std::string path;     ///< With no link before its last part.
    std::string content;  ///< A file's bytes, or a link's target.
    int error = 0;        ///< Why a file could not be read.
  };
  struct File {
    std::string bytes;
    int error = 0;
  };
  /// Says whether to keep a line.
  using Filter = std::function<bool(std::string_view line)>;

  /// This host.
  Tree() = default;
  explicit Tree(std::string root) : root_(std::move(root)) {}

  [[nodiscard]] bool live() const noexcept { return root_.empty(); }

  [[nodiscard]] File read(const std::string& path) const;
  /// Without the space around it.
  [[nodiscard]] std::optional<std::string> text(const std::string& path) const;
  /// The number that the file starts with, in decimal or after 0x.
  [[nodiscard]] std::optional<std::uint64_t> number(const std::string& path) const;
  /// The parts between `separator`s that `keep` accepts. An observer sees no others, so this is how
  /// to read a file that is long or holds private matters.
  [[nodiscard]] std::optional<std::vector<std::string>> lines(const std::string& path,
                                                              const Filter& keep,
                                                              char separator = '\n') const;
  /// A folder's names, with mlx5_2 before mlx5_10. An observer sees only those that are then used.
  [[nodiscard]] std::vector<std::string> list(const std::string& path) const;
  /// Where the links on the way lead. Empty if nothing is there.
  [[nodiscard]] std::string resolve(const std::string& path) const;
  [[nodiscard]] bool exists(const std::string& path) const { return !resolve(path).empty(); }
  /// The last part of a link's target, which need not exist. Empty if it is no link.
  [[nodiscard]] std::string link_name(const std::string& path) const;

  /// Reading the file at this resolved path fails from now on, as some in sysfs do.
  void fail(const std::string& path, int error) { failures_[path] = error; }
  void observe(std::function<void(const Seen&)> observer) { observer_ = std::move(observer); }

 private:
  [[nodiscard]] std::string follow(const std::string& path, int& links_left) const;
  [[nodiscard]] std::string target_of(const std::string& link) const;
  [[nodiscard]] File load(const std::string& resolved, std::size_t most) const;
  void tell(Seen::Kind kind, const std::string& path, const std::string& content = "",
            int error = 0) const;

  std::string root_;
  std::map<std::string, int> failures_;
  std::function<void(const Seen&)> observer_;
  mutable std::map<std::string, std::string> folders_;
};

}  // namespace adverb::tools
