#include "engine/secret_source.hpp"

#include <fmt/core.h>

#include <cstdio>

#include "engine/setting_values.hpp"
#include "os/error.hpp"
#include "os/text.hpp"

namespace adverb::engine {
namespace {

// Whoever poses as a listener gets a proof to try guesses on, so a word is not enough.
constexpr std::size_t kShortest = 16;
// Stops at a file that is plainly something else, such as /dev/urandom.
constexpr std::size_t kLongest = 4096;

[[noreturn]] void refuse(std::string_view subject, std::string_view cause) {
  throw os::Error(ADV_ERR_BAD_SETTING, fmt::format("{}: {}", subject, cause));
}

std::string read_file(const std::string& path, std::string_view subject) {
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "re"), close);
  std::string text(kLongest + 1, '\0');
  if (file) {
    text.resize(std::fread(text.data(), 1, text.size(), file.get()));
  }
  if (!file || std::ferror(file.get()) != 0) {
    refuse(subject, fmt::format("cannot read it: {}.", os::errno_text(errno)));
  }
  return text;
}

}  // namespace

std::shared_ptr<const bootstrap::Secret> load_secret(const Settings& settings) {
  if (settings.secret.empty() && settings.secret_file.empty()) {
    return nullptr;
  }
  std::string subject = "ADVERB_SECRET";
  std::string text = settings.secret;
  if (!settings.secret_file.empty()) {
    if (!text.empty()) {
      refuse(subject, "ADVERB_SECRET_FILE is set too. Set only one of them.");
    }
    subject = fmt::format("ADVERB_SECRET_FILE \"{}\"", os::printable(settings.secret_file));
    text = read_file(settings.secret_file, subject);
  }
  // As a variable is trimmed, so that a file and a variable made from it agree.
  const std::string_view secret = trimmed(text);
  if (secret.size() < kShortest || text.size() > kLongest) {
    refuse(subject,
           fmt::format("a secret has {} to {} bytes. Make one with `openssl rand -hex 32`.",
                       kShortest, kLongest));
  }
  return std::make_shared<const bootstrap::Secret>(secret);
}

}  // namespace adverb::engine
