#pragma once

#include <deque>
#include <span>

#include "collective/group.hpp"

namespace adverb::collective {

/// An engine's groups, and what they share. It makes them, passes news on to them, and frees them.
class Groups final : public engine::Tenant, private Mesh::Owner {
 public:
  /// How often groups look after collectives that wait.
  static constexpr std::chrono::milliseconds kTick{200};

  struct Member {
    std::string address;
    std::uint64_t engine_id;
    std::uint64_t host_id;
  };
  struct Choices {
    std::string name;
    os::Duration timeout;
    const char* launcher = "none";
  };

  /// The first call for an engine makes it. Throws an os::Error, as do the next two.
  [[nodiscard]] static Groups& of(engine::Engine& engine);
  [[nodiscard]] Group& create(std::span<const std::string> addresses, const Choices& choices);
  [[nodiscard]] Group& subset(const Group& parent, std::span<const std::uint32_t> ranks,
                              const Choices& choices);

  explicit Groups(engine::Engine& engine)
      : engine_(engine), scratch_(engine.hub().accelerator), mesh_(engine, *this) {}

  /// Has every group's `tick` called, until none has a collective pending.
  void keep_time() {
    if (next_tick_ == os::kNever) [[unlikely]] {
      plan_tick();
    }
  }

  [[nodiscard]] engine::Engine& engine() noexcept { return engine_; }
  [[nodiscard]] Mesh& mesh() noexcept { return mesh_; }
  [[nodiscard]] ScratchPool& scratch() noexcept { return scratch_; }

 private:
  struct Early {
    std::uint64_t sender;
    Notice notice;
  };

  void attend() noexcept override;
  void close() noexcept override;
  void on_peer(Peer& peer) noexcept override;
  void on_notice(Peer& peer, const Notice& notice) noexcept override;
  void on_told(const Notice& notice) noexcept override;

  [[nodiscard]] Group& add(std::span<const Member> members, const Choices& choices);
  void plan_tick();
  void bury(const Group& group) noexcept;

  engine::Engine& engine_;
  ScratchPool scratch_;
  Mesh mesh_;
  std::map<std::uint64_t, std::unique_ptr<Group>> groups_;
  std::unordered_map<std::uint64_t, std::uint64_t> made_;  // How many, of each name and members.
  std::deque<Early> early_;      // For groups that this engine has yet to make, or has freed.
  std::deque<Notice> epitaphs_;  // Of freed groups that had failed, for ranks that come late.
  os::Deadline next_tick_ = os::kNever;
  bool has_lost_peers_ = false;
};

}  // namespace adverb::collective
