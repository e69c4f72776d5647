#include "launch/pmi.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>

#include "launch/channel.hpp"
#include "launch/words.hpp"
#include "os/text.hpp"

namespace adverb::launch {
namespace {

// Servers take lines of 1 KiB, whatever limit they give for values.
constexpr std::size_t kLongestPiece = 512;
constexpr std::size_t kShortestLimit = 16;
// A value goes in pieces, each after one of these letters.
constexpr char kMore = 'm';
constexpr char kLast = 'l';
constexpr os::Duration kFinalizePatience = std::chrono::seconds(5);

std::string_view field(std::string_view line, std::string_view name) {
  while (!line.empty()) {
    const std::string_view word = take_word(line);
    if (word.starts_with(name) && word.substr(name.size()).starts_with('=')) {
      return word.substr(name.size() + 1);
    }
  }
  return {};
}

class Pmi final : public Exchange {
 public:
  Pmi(os::Descriptor socket, const Plan& plan)
      : channel_(std::move(socket), "the launcher's PMI server"),
        rank_(plan.rank),
        size_(plan.size) {}

  std::vector<std::string> gather(const std::string& key, const std::string& value,
                                  os::Deadline deadline) override {
    deadline_ = deadline;
    if (space_.empty()) {
      greet();
    }
    put(fmt::format("{}-{}", key, rank_), value);
    barrier();
    std::vector<std::string> values(size_, value);
    for (std::uint32_t rank = 0; rank < size_; ++rank) {
      if (rank != rank_) {
        values[rank] = get(fmt::format("{}-{}", key, rank));
      }
    }
    return values;
  }

  void finalize() noexcept override {
    try {
      deadline_ = os::deadline_after(kFinalizePatience);
      ask("finalize", "finalize_ack");
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): MPI may have done it.
    }
  }

 private:
  std::string ask(std::string_view command, std::string_view expected) {
    channel_.send(fmt::format("cmd={}\n", command), deadline_);
    std::string line = channel_.receive_line(deadline_);
    const std::string_view status = field(line, "rc");
    if (field(line, "cmd") != expected || (!status.empty() && status != "0")) {
      throw channel_.error(ADV_ERR_PROTOCOL, fmt::format("it has answered {} with \"{}\".",
                                                         take_word(command), os::printable(line)));
    }
    return line;
  }

  void greet() {
    ask("init pmi_version=1 pmi_subversion=1", "response_to_init");
    const auto limit = to_number(field(ask("get_maxes", "maxes"), "vallen_max"));
    if (!limit || *limit < kShortestLimit) {
      throw channel_.error(ADV_ERR_PROTOCOL, "its limit for values is missing or too low.");
    }
    // The limit counts our letter and a NUL.
    piece_ = std::min<std::size_t>(*limit - 2, kLongestPiece);
    space_ = field(ask("get_my_kvsname", "my_kvsname"), "kvsname");
  }

  void barrier() {
    try {
      ask("barrier_in", "barrier_out");
    } catch (const os::Error& error) {
      if (error.code() != ADV_ERR_STALLED) {
        throw;
      }
      throw os::Error(ADV_ERR_STALLED,
                      fmt::format("not all {} ranks have come within the time-out, and PMI does "
                                  "not say which. {}",
                                  size_, kCheckEveryRank));
    }
  }

  // Servers differ in which signs they take in a value.
  void put(const std::string& key, const std::string& value) {
    const std::string text = to_hex(value);
    for (std::size_t at = 0; at == 0 || at < text.size(); at += piece_) {
      ask(fmt::format("put kvsname={} key={}-{} value={}{}", space_, key, at / piece_,
                      at + piece_ < text.size() ? kMore : kLast, text.substr(at, piece_)),
          "put_result");
    }
  }

  std::string get(const std::string& key) {
    std::string text;
    std::string piece(1, kMore);
    for (std::size_t index = 0; piece.starts_with(kMore); ++index) {
      const std::string command = fmt::format("get kvsname={} key={}-{}", space_, key, index);
      piece = field(ask(command, "get_result"), "value");
      text += piece.substr(piece.empty() ? 0 : 1);
    }
    const auto value = from_hex(text);
    if (!value || !piece.starts_with(kLast)) {
      throw channel_.error(ADV_ERR_PROTOCOL, fmt::format("its value for {} is damaged.", key));
    }
    return *value;
  }

  Channel channel_;
  std::uint32_t rank_;
  std::uint32_t size_;
  std::string space_;
  std::size_t piece_ = 0;
  os::Deadline deadline_;
};

}  // namespace

std::unique_ptr<Exchange> open_pmi(const Plan& plan) {
  struct stat status{};
  if (fstat(plan.descriptor, &status) != 0 || !S_ISSOCK(status.st_mode)) {
    throw os::Error(ADV_ERR_BAD_SETTING,
                    fmt::format("PMI_FD is {}, which is not an open socket. A program between the "
                                "launcher and this one must pass that descriptor on.",
                                plan.descriptor));
  }
  // An MPI library in this process closes the original when it finalizes.
  return std::make_unique<Pmi>(
      os::Descriptor::open("cannot copy PMI_FD",
                           [&] { return fcntl(plan.descriptor, F_DUPFD_CLOEXEC, 0); }),
      plan);
}

}  // namespace adverb::launch
