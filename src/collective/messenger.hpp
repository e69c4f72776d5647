#pragma once

#include "collective/roster.hpp"

namespace adverb::collective {

/// A group's messages between two ranks. They wait here until the two are connected.
class Messenger final : private engine::Agent, private engine::Poster {
 public:
  Messenger(engine::Engine& engine, Mesh& mesh, const Roster& roster) noexcept
      : engine_(engine), mesh_(mesh), roster_(roster) {}

  /// Takes a send or a receive that has its tag and payload, and makes it kForeign.
  void post(engine::Request& request, std::int32_t rank, bool more);
  /// Starts those that need no longer wait.
  void retry() noexcept;
  [[nodiscard]] bool idle() const noexcept { return pending_ == 0; }

 private:
  void cancel(engine::Request& request) noexcept override;
  void withdraw(engine::Request& request) override;
  void on_part_ended(engine::Request& part) noexcept override;
  [[nodiscard]] bool would_overtake(const engine::Request& receive) const noexcept;
  void start(engine::Request& part, bool more) noexcept;

  engine::Engine& engine_;
  Mesh& mesh_;
  const Roster& roster_;
  protocol::List<engine::Request, &engine::Request::part_hook> waiting_;
  bool any_rank_waits_ = false;
  std::size_t pending_ = 0;
};

}  // namespace adverb::collective
