#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "bootstrap/paths.hpp"
#include "bootstrap/task.hpp"
#include "bootstrap/wire.hpp"

namespace adverb::bootstrap {

/// Dials the paths to one listener, a little apart, until one is welcomed.
class Race {
 public:
  struct Winner {
    Wire wire;
    Identity peer;
  };

  /// Each path opens with `hello`. With an `engine_id`, a path that leads to another has failed.
  Race(const std::vector<Path>& paths, Record hello, std::optional<std::uint64_t> engine_id);

  /// Throws an os::Error that tells how each path failed: by `late`, if not before `deadline`.
  [[nodiscard]] Awaitable<Winner> run(Task& task, os::Deadline deadline, os::Error late);

 private:
  struct Runner {
    Path path;
    std::optional<Wire> wire;
    std::optional<os::Error> error;
  };

  std::optional<Winner> advance(os::Duration stagger);
  std::optional<Winner> advance(Runner& runner);
  [[nodiscard]] os::Error failure(const os::Error& late) const;

  std::vector<Runner> runners_;
  Record hello_;
  std::optional<std::uint64_t> engine_id_;
  std::size_t started_ = 0;
  os::Deadline next_start_{};
};

}  // namespace adverb::bootstrap
