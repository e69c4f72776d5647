#include "engine/secret_source.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "engine/setting_values.hpp"
#include "os/error.hpp"
#include "os/random.hpp"
#include "os/text.hpp"

namespace adverb::engine {
namespace {

// Whoever poses as a listener gets a proof to try guesses on, so a word is not enough.
constexpr std::size_t kShortest = 16;
// Stops at a file that is plainly something else, such as /dev/urandom.
constexpr std::size_t kLongest = 4096;
// Far more than an entry of the user database takes.
constexpr std::size_t kLongestAccount = 16384;

// Not an os::Descriptor, since opening a file on NFS may block.
struct FileCloser {
  void operator()(std::FILE* file) const noexcept { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, FileCloser>;

[[noreturn]] void refuse(std::string_view subject, std::string_view cause) {
  throw os::Error(ADV_ERR_BAD_SETTING, fmt::format("{}: {}", subject, cause));
}

[[noreturn]] void refuse_by_errno(std::string_view subject, const char* action) {
  const int number = errno;
  refuse(subject, os::system_error(action, number).message());
}

// Null, with errno, if it fails.
File open_file(const std::string& path, int flags, const char* mode) {
  const int fd = open(path.c_str(), flags | O_CLOEXEC, S_IRUSR | S_IWUSR);
  File file(fd < 0 ? nullptr : fdopen(fd, mode));
  if (fd >= 0 && !file) {
    close(fd);
  }
  return file;
}

std::string read_text(const File& file, std::string_view subject) {
  if (!file) {
    refuse_by_errno(subject, "cannot read it");
  }
  std::string text(kLongest + 1, '\0');
  text.resize(std::fread(text.data(), 1, text.size(), file.get()));
  if (std::ferror(file.get()) != 0) {
    refuse_by_errno(subject, "cannot read it");
  }
  return text;
}

bootstrap::Secret parse_secret(std::string_view text, std::string_view subject) {
  // As a variable is trimmed, so that a file and a variable made from it agree.
  const std::string_view secret = trimmed(text);
  if (secret.size() < kShortest || text.size() > kLongest) {
    refuse(subject,
           fmt::format("a secret has {} to {} bytes. Make one with `openssl rand -hex 32`.",
                       kShortest, kLongest));
  }
  return bootstrap::Secret(secret);
}

// The XDG Base Directory Specification ignores a folder that is not absolute.
std::string absolute_folder_in(const char* variable) {
  const char* const value = secure_getenv(variable);
  const std::string_view folder = trimmed(value != nullptr ? value : "");
  return std::string(folder.starts_with('/') ? folder : "");
}

// `srun --export=NONE` and many services start a process without HOME.
std::string home_folder() {
  if (secure_getenv("HOME") != nullptr) {
    return absolute_folder_in("HOME");
  }
  passwd entry{};
  passwd* found = nullptr;
  std::string buffer(kLongestAccount, '\0');
  getpwuid_r(geteuid(), &entry, buffer.data(), buffer.size(), &found);
  return found != nullptr && entry.pw_dir != nullptr && entry.pw_dir[0] == '/' ? entry.pw_dir : "";
}

class UsersSecretFile final : public bootstrap::SecretFile {
 public:
  UsersSecretFile() : configuration_(absolute_folder_in("XDG_CONFIG_HOME")) {
    if (const std::string home = configuration_.empty() ? home_folder() : ""; !home.empty()) {
      configuration_ = home + "/.config";
    }
  }

  [[nodiscard]] std::string name() const override {
    return configuration_.empty() ? "$XDG_CONFIG_HOME/adverb/secret" : os::printable(path());
  }

  [[nodiscard]] std::optional<bootstrap::Secret> read() const override {
    if (configuration_.empty()) {
      return std::nullopt;
    }
    const std::string subject = name();
    // A FIFO in the file's place must not hold the control thread.
    const File file = open_file(path(), O_RDONLY | O_NONBLOCK, "r");
    if (!file && (errno == ENOENT || errno == ENOTDIR)) {
      return std::nullopt;
    }
    const std::string text = read_text(file, subject);
    struct stat status{};
    if (fstat(fileno(file.get()), &status) != 0) {
      refuse_by_errno(subject, "cannot read it");
    }
    if (status.st_uid != geteuid()) {
      refuse(subject, "it belongs to another user. Replace it with a file of your own.");
    }
    if ((status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
      refuse(subject,
             "other users have access to it. Run `chmod 600` on it, or delete it if they "
             "may have read it.");
    }
    return parse_secret(text, subject);
  }

  [[nodiscard]] bootstrap::Secret read_or_make() const override {
    if (configuration_.empty()) {
      refuse("there is no secret file", "neither HOME nor XDG_CONFIG_HOME names a folder.");
    }
    std::optional<bootstrap::Secret> secret = read();
    if (!secret) {
      const int number = make();
      secret = read();
      if (!secret) {
        refuse(name(), os::system_error("cannot make it", number != 0 ? number : ENOENT).message());
      }
    }
    return *secret;
  }

 private:
  [[nodiscard]] std::string path() const { return configuration_ + "/adverb/secret"; }

  // Returns errno, or 0. The file appears whole or not at all, and link never replaces a file, even
  // on NFS. So of all processes that make it at once one wins, and every one reads the winner's.
  [[nodiscard]] int make() const {
    const std::string target = path();
    const std::string draft = fmt::format("{}.{:016x}", target, os::random_id());
    const std::string text = fmt::format("{:016x}{:016x}{:016x}{:016x}\n", os::random_id(),
                                         os::random_id(), os::random_id(), os::random_id());
    for (std::size_t end = 1; (end = target.find('/', end)) != std::string::npos; ++end) {
      const std::string folder = target.substr(0, end);
      if (access(folder.c_str(), F_OK) != 0 && mkdir(folder.c_str(), S_IRWXU) != 0 &&
          errno != EEXIST) {
        return errno;
      }
    }
    const File file = open_file(draft, O_WRONLY | O_CREAT | O_EXCL, "w");
    const bool made = file &&
                      write(fileno(file.get()), text.data(), text.size()) == std::ssize(text) &&
                      fsync(fileno(file.get())) == 0 && ::link(draft.c_str(), target.c_str()) == 0;
    const int number = made ? 0 : errno;
    unlink(draft.c_str());
    return number;
  }

  std::string configuration_;  // Empty if the environment names none.
};

bool gives_text(const Settings& settings) {
  return settings.secret != "auto" && settings.secret != "none";
}

}  // namespace

std::shared_ptr<const bootstrap::Secret> load_secret(const Settings& settings) {
  if (settings.secret_file.empty()) {
    return gives_text(settings) ? std::make_shared<const bootstrap::Secret>(
                                      parse_secret(settings.secret, "ADVERB_SECRET"))
                                : nullptr;
  }
  if (gives_text(settings)) {
    refuse("ADVERB_SECRET", "ADVERB_SECRET_FILE is set too. Set only one of them.");
  }
  const std::string subject =
      fmt::format("ADVERB_SECRET_FILE \"{}\"", os::printable(settings.secret_file));
  const std::string text = read_text(open_file(settings.secret_file, O_RDONLY, "r"), subject);
  return std::make_shared<const bootstrap::Secret>(parse_secret(text, subject));
}

std::shared_ptr<const bootstrap::SecretFile> find_secret_file(const Settings& settings) {
  if (settings.secret != "auto" || !settings.secret_file.empty()) {
    return nullptr;
  }
  return std::make_shared<const UsersSecretFile>();
}

}  // namespace adverb::engine
