#pragma once

#include "collective/roster.hpp"

namespace adverb::collective {

/// As the `value` of a receive's request, until a message matches.
inline constexpr std::uint64_t kAnyRank = ~std::uint64_t{0};

/// Passes a group's receives on to the engine's matcher, and holds those that cannot go there yet.
///
/// A receive that names a rank needs that rank's connection. While it waits, a later receive from
/// any rank must neither take its message nor wait with it. So from then on this class sorts: it
/// holds all new receives, claims each message of the group, and matches the two by itself.
class Receiver final : private engine::Poster {
 public:
  Receiver(engine::Engine& engine, const Roster& roster) noexcept;
  ~Receiver();

  /// `receive` is a part, whose `parent` has the rank as its `value`. It may end at once.
  void post(engine::Request& receive) noexcept;
  [[nodiscard]] static bool is_held(const engine::Request& receive) noexcept {
    return receive.part_hook.is_linked();
  }
  [[nodiscard]] bool holds_any() const noexcept { return !held_.empty(); }
  /// Ends a receive that `is_held`.
  void cancel(engine::Request& receive) noexcept;
  void on_peer(std::uint32_t rank) noexcept;
  void fail_all(const protocol::SharedError& error) noexcept;
  /// Declines the messages that sorting has claimed, and that no receive has taken.
  void discard() noexcept;

 private:
  struct Sorter;

  void on_part_ended(engine::Request& claim) noexcept override;
  void pass_on(engine::Request& receive) noexcept;
  void hold(engine::Request& receive);
  void unhold(engine::Request& receive) noexcept;
  void end(engine::Request& receive, protocol::SharedError error) noexcept;

  void start_sorting();
  void stop_sorting_if_connected() noexcept;
  void post_claim();
  void sort_arrivals() noexcept;
  void sort(engine::Request& claim);
  void put_in_order(protocol::Unmatched& newest);
  [[nodiscard]] bool follows_returned(const protocol::Unmatched& sorted,
                                      std::uint64_t ignore) noexcept;
  void enter(engine::Request& receive);
  void deliver(engine::Request& receive, std::uint64_t ticket) noexcept;

  engine::Engine& engine_;
  const Roster& roster_;
  protocol::List<engine::Request, &engine::Request::part_hook> held_;  // In the order posted.
  std::unordered_map<std::uint64_t, protocol::Order> unconnected_;     // Some of those, by rank.
  std::unique_ptr<Sorter> sorter_;    // While it sorts, and until the claimed messages are taken.
  bool sorting_ = false;              // Then all held receives are in the sorter.
  engine::Request* claim_ = nullptr;  // For the next message, while it sorts.
};

}  // namespace adverb::collective
