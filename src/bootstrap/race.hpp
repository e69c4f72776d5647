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
  /// What a welcome must say. A path that leads to anyone else has failed.
  struct Sought {
    std::optional<std::uint64_t> engine_id;
    std::uint64_t service = 0;
    std::optional<Token::Half> proof;  ///< For a data connection.
  };
  struct Winner {
    Wire wire;
    Identity peer;
    std::size_t path = 0;   ///< The index among the race's paths.
    link::Message welcome;  ///< Read up to the fields that are the caller's.
  };

  /// Each path opens with `hello`. If `resuming`, traffic may be waiting, so the paths start closer
  /// together and fail sooner.
  Race(const std::vector<Path>& paths, Record hello, Sought sought, bool resuming = false);

  /// Returns nothing at `until`, or once every path has failed. A later call goes on from there.
  /// The paths start soon enough for the last to have a chance before `deadline`.
  [[nodiscard]] Awaitable<std::optional<Winner>> run(Task& task, os::Deadline until,
                                                     os::Deadline deadline);
  [[nodiscard]] bool all_failed() const;
  /// Whether a path has connected and waits for its welcome, as to a stopped peer.
  [[nodiscard]] bool connected() const;
  /// Has the kernel fail each connected path after `timeout` of silence.
  void keep_alive(os::Duration timeout) const;
  /// Tells how each path has failed: by `late`, if it still waits.
  [[nodiscard]] os::Error failure(const os::Error& late) const;

  /// After a run has failed: the peer's host has refused, or has another engine at that port.
  [[nodiscard]] bool was_refused() const;
  /// After a run has failed: a path had connected, and the far end gave no welcome.
  [[nodiscard]] bool was_hung_up_on() const;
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

    [[nodiscard]] bool connected() const;
  };

  std::optional<Winner> advance(os::Duration stagger);
  std::optional<Winner> advance(Runner& runner);

  std::vector<Runner> runners_;
  Record hello_;
  Sought sought_;
  bool resuming_;
  std::optional<os::Duration> stagger_;  ///< From the first run on.
  std::size_t started_ = 0;
  os::Deadline next_start_{};
};

}  // namespace adverb::bootstrap
