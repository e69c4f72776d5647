#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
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
  /// If `resuming`, traffic may be waiting, so the paths start closer together and fail sooner.
  Race(const std::vector<Path>& paths, Record hello, std::optional<std::uint64_t> engine_id,
       bool resuming = false);

  /// Throws an os::Error that tells how each path failed: by `late`, if not before `deadline`.
  [[nodiscard]] Awaitable<Winner> run(Task& task, os::Deadline deadline, os::Error late);

  /// After a run has failed: the engine is not at `place`, or at none of the paths.
  [[nodiscard]] bool found_nobody(const os::SocketAddress& place) const;
  /// After a run has failed: whether a path has connected and still waits, as to a stopped peer.
  /// The next run keeps those, and with `redial` dials the others anew. A place that has ever hung
  /// up does not count; `hung_up` collects them.
  [[nodiscard]] bool keep_connected(std::set<std::string>& hung_up, bool redial);

 private:
  struct Runner {
    Path path;
    std::optional<Wire> wire;
    std::optional<os::Error> error;
    bool vacant = false;   ///< It was refused, or leads to another engine.
    bool hung_up = false;  ///< It had connected, and the far end gave no welcome.
  };

  std::optional<Winner> advance(os::Duration stagger);
  std::optional<Winner> advance(Runner& runner);
  [[nodiscard]] os::Error failure(const os::Error& late) const;

  std::vector<Runner> runners_;
  Record hello_;
  std::optional<std::uint64_t> engine_id_;
  bool resuming_;
  std::size_t started_ = 0;
  os::Deadline next_start_{};
};

}  // namespace adverb::bootstrap
