#pragma once

#include <cstdio>
#include <string>

#include "perf/terminal.hpp"

namespace adverb::tools {

/// One line on a terminal's standard error, which is gone at the end.
class StatusLine {
 public:
  StatusLine() = default;
  StatusLine(const StatusLine&) = delete;
  StatusLine& operator=(const StatusLine&) = delete;
  ~StatusLine() { show(""); }

  void show(const std::string& text) {
    if (text != shown_ && perf::can_redraw() && !perf::in_background()) {
      std::fprintf(stderr, "\r%*s\r%s", static_cast<int>(shown_.size() + 1), "", text.c_str());
      shown_ = text;
    }
  }

 private:
  std::string shown_;
};

}  // namespace adverb::tools
