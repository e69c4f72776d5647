#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "bootstrap/service.hpp"
#include "engine/request.hpp"
#include "os/clock.hpp"
#include "protocol/session.hpp"

namespace adverb::engine {

class Stream;  // NOLINT(cppcoreguidelines-virtual-class-destructor): it is final.

/// One peer: its session, its link and its control connection, and the timers that a session lacks.
/// The engine deletes it once it is `finished`.
class Endpoint final : public adv_endpoint, public protocol::Session::Owner {
 public:
  Endpoint(Engine& owner, std::uint64_t id, std::string transport, bootstrap::Established made);
  ~Endpoint();

  [[nodiscard]] static Endpoint& of(const protocol::Session& session) noexcept {
    return static_cast<Endpoint&>(session.owner());
  }

  void close(Request& request) noexcept;
  /// Says goodbye and ends every operation. The link lingers briefly, to deliver what it holds.
  void disconnect() noexcept;
  /// Disconnects for good: nobody owns it any more.
  void abandon() noexcept;

  /// The control connection has ended, but data may still be on its way.
  void on_control_lost(const os::Error& error);
  /// When `tend` should next run.
  [[nodiscard]] os::Deadline due() const noexcept;
  /// Acts on expired timers, and hands a stopped link to the control thread.
  /// Silence only counts if the link has just been `polled`.
  void tend(os::Deadline now, bool polled) noexcept;
  [[nodiscard]] bool finished() const noexcept;

  /// Throws an os::Error if that stream is open.
  [[nodiscard]] Stream& open_stream(std::uint32_t number);
  /// Throws an os::Error if another engine made the key, or if it is not one.
  [[nodiscard]] protocol::RemoteKey unpack(const adv_key& key) const;

  [[nodiscard]] adv_path path();
  [[nodiscard]] protocol::Session& session() noexcept { return session_; }
  [[nodiscard]] std::uint64_t id() const noexcept { return id_; }
  [[nodiscard]] std::uint64_t peer_id() const noexcept { return peer_id_; }
  [[nodiscard]] bool abandoned() const noexcept { return abandoned_; }

  protocol::Hook event_hook;
  protocol::Hook tending_hook;

 private:
  void on_ended() noexcept override;
  void on_draining() noexcept override;
  void on_stopped() noexcept override;
  void on_fallback(const os::Error& why) override;
  void shut_down_streams() noexcept;

  std::uint64_t id_;
  std::uint64_t peer_id_;
  std::string peer_;
  std::string transport_;
  link::Route route_;
  std::string why_;
  std::string shown_why_;  // What the latest path points to.
  std::unique_ptr<link::Link> link_;
  std::unique_ptr<bootstrap::Connection> connection_;
  std::map<std::uint32_t, std::unique_ptr<Stream>> streams_;

  std::optional<os::Error> lost_;
  std::uint64_t frames_at_grace_ = 0;
  os::Deadline grace_ends_ = os::kNever;
  os::Deadline linger_ends_ = os::kNever;
  os::Deadline drain_check_ = os::kNever;
  bool abandoned_ = false;
  bool fell_back_ = false;

  protocol::Session session_;
};

}  // namespace adverb::engine
