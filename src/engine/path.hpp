#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "link/link.hpp"

namespace adverb::engine {

/// For people: which way an endpoint goes, and why not a better one.
struct Path {
  Path() = default;
  /// `refusals` has a line for each transport that is better than `name`.
  Path(std::string name, const link::Link& link, const std::vector<std::string>& refusals);

  void explain(std::string_view subject, std::string_view reason);
  /// The description, and then the reasons, as one line for the log.
  [[nodiscard]] std::string summary() const;

  std::string transport;
  std::string device;
  std::string description;
  std::string why;  ///< Lines.
};

}  // namespace adverb::engine
