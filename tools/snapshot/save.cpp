#include "tools/snapshot/save.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <system_error>
#include <vector>

#include "os/descriptor.hpp"
#include "os/text.hpp"
#include "perf/interrupt.hpp"

namespace adverb::tools {
namespace {

namespace fs = std::filesystem;

void require(bool done) {
  if (!done) {
    throw std::system_error(errno, std::generic_category());
  }
}

void stop_if_interrupted() {
  if (perf::interrupted()) {
    throw std::system_error(EINTR, std::generic_category());
  }
}

// A hidden folder to write in, on the file system where the result belongs.
class Aside {
 public:
  explicit Aside(const fs::path& parent) : folder_(parent / ".adverb-XXXXXX") {
    require(mkdtemp(folder_.data()) != nullptr);
  }
  Aside(const Aside&) = delete;
  Aside& operator=(const Aside&) = delete;
  ~Aside() {
    std::error_code ignored;
    fs::remove_all(folder_, ignored);
  }

  [[nodiscard]] std::string draft() const { return folder_ + "/draft"; }

 private:
  std::string folder_;
};

void write_new(const std::string& path, std::string_view bytes, bool sync) {
  const auto file = os::Descriptor::try_open(
      [&] { return open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666); });
  require(static_cast<bool>(file));
  while (!bytes.empty()) {
    const ssize_t count = write(file.get(), bytes.data(), bytes.size());
    require(count >= 0);
    bytes.remove_prefix(count);
  }
  // NFS reports a full disk only here, or whenever a descriptor of the file is closed.
  require(sync ? fsync(file.get()) == 0 : close(fcntl(file.get(), F_DUPFD_CLOEXEC, 0)) == 0);
}

void write_tree(const std::string& root, const Entries& entries) {
  require(mkdir(root.c_str(), 0777) == 0);
  for (const auto& [name, entry] : entries) {
    stop_if_interrupted();
    const std::string path = root + name;
    if (entry.kind == Entry::Kind::kFolder) {
      require(mkdir(path.c_str(), 0777) == 0);
    } else if (entry.kind == Entry::Kind::kLink) {
      require(symlink(entry.content.c_str(), path.c_str()) == 0);
    } else {
      write_new(path, entry.content, false);
    }
  }
}

void move_to_new(const std::string& from, const std::string& to) {
  if (renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_NOREPLACE) == 0) {
    return;
  }
  // NFS and Lustre lack that flag. There the name is claimed first, with something empty.
  require(errno == EINVAL || errno == ENOSYS);
  if (fs::is_directory(fs::symlink_status(from))) {
    require(mkdir(to.c_str(), 0777) == 0);
  } else {
    write_new(to, "", false);
  }
  if (rename(from.c_str(), to.c_str()) != 0) {
    const int error = errno;
    std::remove(to.c_str());
    throw std::system_error(error, std::generic_category());
  }
}

// The folder itself stays: it may be a mount point, or someone's working directory.
void fill(const std::string& folder, const Entries& entries) {
  const Aside aside(folder);
  write_tree(aside.draft(), entries);
  std::vector<std::string> moved;
  try {
    for (const auto& [path, entry] : entries) {
      if (path.rfind('/') == 0) {
        move_to_new(aside.draft() + path, folder + path);
        moved.push_back(folder + path);
      }
    }
  } catch (const std::system_error&) {
    for (const std::string& path : moved) {
      std::error_code ignored;
      fs::remove_all(path, ignored);
    }
    throw;
  }
}

template <class Write>
void create(const std::string& path, Write write_draft) {
  const fs::path name = path.substr(0, path.find_last_not_of('/') + 1);
  if (fs::exists(fs::symlink_status(path))) {
    throw std::system_error(EEXIST, std::generic_category());
  }
  const Aside aside(name.parent_path());
  write_draft(aside.draft());
  stop_if_interrupted();
  move_to_new(aside.draft(), name);
}

[[noreturn]] void explain(const std::string& path, int error) {
  const std::string cause =
      error == EEXIST   ? "it exists, and a snapshot replaces nothing. Give a new name"
      : error == EINTR  ? "interrupted. Nothing was written"
      : error == ENOENT ? "the folder above it does not exist. Make that first"
                        : os::errno_text(error) + ". Give a path where you can write";
  throw std::runtime_error(fmt::format("cannot save {}: {}.", os::printable(path), cause));
}

}  // namespace

void save_folder(const std::string& path, const Entries& entries) {
  try {
    if (fs::is_directory(path) && fs::is_empty(path)) {
      fill(path, entries);
    } else {
      create(path, [&](const std::string& draft) { write_tree(draft, entries); });
    }
  } catch (const std::system_error& error) {
    explain(path, error.code().value());
  }
}

void save_file(const std::string& path, std::string_view bytes) {
  try {
    create(path, [&](const std::string& draft) { write_new(draft, bytes, true); });
  } catch (const std::system_error& error) {
    explain(path, error.code().value());
  }
}

}  // namespace adverb::tools
