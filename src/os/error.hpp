#pragma once

#include <exception>
#include <string>
#include <string_view>
#include <utility>

#include "adverb/adverb.h"

namespace adverb::os {

/// A failure with its subject, cause and remedy. Set-up code throws it; the data path passes it on.
class Error : public std::exception {
 public:
  Error(adv_status code, std::string message) : code_(code), message_(std::move(message)) {}

  [[nodiscard]] adv_status code() const noexcept { return code_; }
  [[nodiscard]] const std::string& message() const noexcept { return message_; }
  [[nodiscard]] const char* what() const noexcept override { return message_.c_str(); }

 private:
  adv_status code_;
  std::string message_;
};

/// The system's words for an errno value.
[[nodiscard]] std::string errno_text(int number);

/// "`action`: cause", with the limit and its remedy when descriptors or memory ran out.
[[nodiscard]] Error system_error(std::string_view action, int number);

}  // namespace adverb::os
