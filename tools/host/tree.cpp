#include "tools/host/tree.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <filesystem>

#include "os/descriptor.hpp"
#include "tools/host/words.hpp"

namespace adverb::tools {
namespace {

constexpr int kMostLinks = 40;  // As the kernel allows.
constexpr std::size_t kLargestValue = std::size_t{1} << 20;
constexpr std::size_t kLargestList = std::size_t{64} << 20;  // The kernel's symbols take 10 to 30.

std::string parent_of(const std::string& path) {
  return path.substr(0, std::max<std::size_t>(path.rfind('/'), 1));
}

std::string join(const std::string& folder, std::string_view name) {
  return (folder + (folder == "/" ? "" : "/")).append(name);
}

}  // namespace

void Tree::tell(Seen::Kind kind, const std::string& path, const std::string& content,
                int error) const {
  if (observer_) {
    observer_({kind, path, content, error});
  }
}

std::string Tree::target_of(const std::string& link) const {
  std::error_code error;
  std::string target = std::filesystem::read_symlink(root_ + link, error).string();
  if (!target.empty()) {
    tell(Seen::Kind::kLink, link, target);
  }
  return target;
}

std::string Tree::follow(const std::string& path, int& links_left) const {
  if (path.size() <= 1) {
    return "/";
  }
  if (const auto known = folders_.find(path); known != folders_.end()) {
    return known->second;
  }
  const std::string folder = follow(parent_of(path), links_left);
  const std::string name = path.substr(path.rfind('/') + 1);
  if (folder.empty() || name.empty() || name == "." || name == "..") {
    return name == ".." && !folder.empty() ? parent_of(folder) : folder;
  }
  std::string found = join(folder, name);
  // Only in sysfs does a link say something. /proc/self must not become a process's number.
  const bool transparent = live() && !found.starts_with("/sys/");
  struct stat status = {};
  if ((transparent ? stat : lstat)((root_ + found).c_str(), &status) != 0) {
    if (!failures_.contains(found)) {
      return "";
    }
  } else if (S_ISLNK(status.st_mode)) {
    const std::string target = target_of(found);
    if (target.empty() || --links_left < 0) {
      return "";
    }
    found = follow(target.starts_with('/') ? target : join(folder, target), links_left);
    if (folders_.contains(found)) {
      folders_[path] = found;
    }
    return found;
  }
  if (S_ISDIR(status.st_mode)) {
    folders_[path] = folders_[found] = found;
  }
  tell(S_ISDIR(status.st_mode) ? Seen::Kind::kFolder : Seen::Kind::kUnread, found);
  return found;
}

std::string Tree::resolve(const std::string& path) const {
  int links_left = kMostLinks;
  // A name that was read from a file may hold anything.
  const bool valid = path.starts_with('/') && path.size() < PATH_MAX &&
                     path.find('\0') == std::string::npos && std::ranges::count(path, '/') < 64;
  return valid ? follow(path, links_left) : "";
}

std::string Tree::link_name(const std::string& path) const {
  const std::string folder = resolve(parent_of(path));
  return folder.empty() ? "" : base_name(target_of(join(folder, base_name(path))));
}

Tree::File Tree::load(const std::string& resolved, std::size_t most) const {
  if (const auto failure = failures_.find(resolved); failure != failures_.end()) {
    return {.error = failure->second};
  }
  const std::string path = root_ + resolved;
  // Opening a pipe or a device may block, or do something.
  if (struct stat status = {}; stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) {
    return {.error = EINVAL};
  }
  const auto file =
      os::Descriptor::try_open([&] { return open(path.c_str(), O_RDONLY | O_CLOEXEC); });
  if (!file) {
    return {.error = errno};
  }
  File result;
  std::array<char, 16384> buffer;
  while (result.bytes.size() <= most) {
    const ssize_t count = ::read(file.get(), buffer.data(), buffer.size());
    if (count == 0) {
      return result;
    }
    if (count > 0) {
      result.bytes.append(buffer.data(), count);
    } else if (errno != EINTR) {
      return {.error = errno};
    }
  }
  return {.error = EFBIG};
}

Tree::File Tree::read(const std::string& path) const {
  const std::string resolved = resolve(path);
  if (resolved.empty() || folders_.contains(resolved)) {
    return {.error = resolved.empty() ? ENOENT : EISDIR};
  }
  File file = load(resolved, kLargestValue);
  tell(Seen::Kind::kFile, resolved, file.bytes, file.error);
  return file;
}

std::optional<std::string> Tree::text(const std::string& path) const {
  const File file = read(path);
  return file.error == 0 ? std::optional(std::string(trim(file.bytes))) : std::nullopt;
}

std::optional<std::uint64_t> Tree::number(const std::string& path) const {
  return leading_number(read(path).bytes);
}

std::optional<std::vector<std::string>> Tree::lines(const std::string& path, const Filter& keep,
                                                    char separator) const {
  const std::string resolved = resolve(path);
  if (resolved.empty() || folders_.contains(resolved)) {
    return std::nullopt;
  }
  const File file = load(resolved, kLargestList);
  std::vector<std::string> kept;
  std::string joined;
  for (const std::string_view line : split(file.bytes, {&separator, 1})) {
    if (keep(line)) {
      joined.append(kept.emplace_back(line)).push_back(separator);
    }
  }
  tell(Seen::Kind::kFile, resolved, joined, file.error);
  return file.error == 0 ? std::optional(kept) : std::nullopt;
}

std::vector<std::string> Tree::list(const std::string& path) const {
  std::vector<std::string> names;
  if (const std::string folder = resolve(path); !folder.empty()) {
    std::error_code error;
    for (std::filesystem::directory_iterator entry(root_ + folder, error), end;
         !error && entry != end; entry.increment(error)) {
      names.push_back(entry->path().filename().string());
    }
  }
  std::ranges::sort(names, comes_before);
  return names;
}

}  // namespace adverb::tools
