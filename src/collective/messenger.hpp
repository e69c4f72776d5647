#pragma once

#include "collective/receiver.hpp"

namespace adverb::collective {

/// A group's messages between two ranks. Sends wait here until the two are connected.
class Messenger final : private engine::Agent, private engine::Poster {
 public:
  class Owner {
   public:
    /// The last pending message has ended.
    virtual void on_idle() noexcept = 0;

   protected:
    ~Owner() = default;
  };

  Messenger(engine::Engine& engine, Mesh& mesh, const Roster& roster, Owner& owner);

  /// Takes a send or a receive that has its tag and payload, and makes it kForeign.
  void post(engine::Request& request, std::int32_t rank, bool more);
  /// Starts or fails what has waited for this rank, if it need no longer wait.
  void on_peer(std::uint32_t rank) noexcept;
  [[nodiscard]] bool idle() const noexcept { return pending_ == 0; }
  /// Whether a receive waits for a connection, and so is not in the engine's matcher.
  [[nodiscard]] bool holds_receives() const noexcept { return receiver_.holds_any(); }
  /// The program has destroyed the group, and `holds_receives` is false.
  void discard_claimed() noexcept { receiver_.discard(); }
  /// Whether a send waits for its connection, and nobody would hear of its failure.
  [[nodiscard]] bool has_unsent() const noexcept;
  /// The engine is being destroyed.
  void close() noexcept;
  /// The group is being freed, and nothing is pending.
  void leave() noexcept;

 private:
  void cancel(engine::Request& request) noexcept override;
  void withdraw(engine::Request& request) override;
  void abandon(engine::Request& request) noexcept override;
  void on_detached(engine::Request& request) noexcept override;
  void on_part_ended(engine::Request& part) noexcept override;
  void send(engine::Request& part, std::uint32_t rank, bool more) noexcept;
  void end_unsent(engine::Request& part, protocol::SharedError error) noexcept;
  void end_early(engine::Request& request) noexcept;
  void log_loss(const engine::Request& send) noexcept;
  void end_request(engine::Request& part) noexcept;

  engine::Engine& engine_;
  Mesh& mesh_;
  const Roster& roster_;
  Owner& owner_;
  Receiver receiver_{engine_, roster_};
  std::unordered_map<std::uint32_t, protocol::Order> unsent_;  // By rank.
  std::vector<bool> opened_;                                   // The rank has been sent kOpened.
  std::size_t pending_ = 0;
  bool logged_loss_ = false;
};

}  // namespace adverb::collective
