#pragma once

#include <string>
#include <vector>

namespace adverb::tools {

/// RDMA cannot work; it is slower or at risk; it is worth knowing.
enum class Severity { kError, kWarning, kInfo };

[[nodiscard]] const char* name_of(Severity severity);

struct Finding {
  std::string id;
  Severity severity = Severity::kInfo;
  std::string subject;
  std::string evidence;
  std::string fix;
  std::vector<std::string> commands;  ///< That carry out the fix. Names in them need shell_word.
  bool live = false;                  ///< It rests on a call, so a snapshot cannot show it.
};

struct NotChecked {
  std::string id;
  std::string why;
};

/// What the checks found. All text in it is safe to print.
class Report {
 public:
  void add(Finding finding);
  /// Only the first reason for an id is kept.
  void skip(const std::string& id, const std::string& why);

  /// The gravest first.
  [[nodiscard]] const std::vector<Finding>& findings() const { return findings_; }
  [[nodiscard]] const std::vector<NotChecked>& not_checked() const { return not_checked_; }
  [[nodiscard]] std::size_t count(Severity severity) const;

 private:
  std::vector<Finding> findings_;
  std::vector<NotChecked> not_checked_;
};

}  // namespace adverb::tools
