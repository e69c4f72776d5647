#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "launch/job_ids.hpp"
#include "os/clock.hpp"
#include "os/error.hpp"

// The messages of a meeting that rank 0 hosts, and its list of who has come. It greets each peer,
// which answers with a Hello if the greeting is its job's, and in the end gets a verdict.
namespace adverb::launch {

[[nodiscard]] std::string write_greeting(const JobIds& ids);
/// Nothing if the text is malformed or another version's.
[[nodiscard]] std::optional<JobIds> read_greeting(std::string_view text);

struct Hello {
  std::uint32_t rank = 0;
  std::uint32_t size = 0;
  os::Duration patience{};  ///< What is left of its time-out. Negative if it has none.
  std::string address;
  JobIds ids;
};

[[nodiscard]] std::string write_hello(const Hello& hello);
/// Nothing if the text is malformed or another version's.
[[nodiscard]] std::optional<Hello> read_hello(std::string_view text);

/// The error of a rank whose `difference` from rank 0 shows that the two are of different jobs.
[[nodiscard]] os::Error other_job(std::string_view difference);

[[nodiscard]] std::string write_verdict(const std::vector<std::string>& addresses);
[[nodiscard]] std::string write_verdict(const os::Error& error);
/// Throws the verdict's error, or one of its own if the verdict does not fit `own`.
[[nodiscard]] std::vector<std::string> read_verdict(std::string_view text, const Hello& own);

class Roll {
 public:
  explicit Roll(std::uint32_t size) : addresses_(size), missing_(size) {}

  /// Throws an os::Error (ADV_ERR_MISMATCH) for another size or a rank that has come already.
  void enter(const Hello& hello);
  [[nodiscard]] bool complete() const noexcept { return missing_ == 0; }
  [[nodiscard]] const std::vector<std::string>& addresses() const noexcept { return addresses_; }
  /// Names those who have not come.
  [[nodiscard]] os::Error stalled() const;

 private:
  std::vector<std::string> addresses_;
  std::size_t missing_;
};

}  // namespace adverb::launch
