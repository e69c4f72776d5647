#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "bootstrap/pace.hpp"
#include "bootstrap/race.hpp"
#include "bootstrap/service.hpp"

namespace adverb::bootstrap {

class Handshake;
class Registry;

/// What a side needs to find its peer again. Each sends its own when it is first ready.
struct Ticket {
  Token token{};
  Address door;  ///< Port 0 for none.

  void write(link::Message& message) const;
  /// Throws an os::Error.
  [[nodiscard]] static Ticket read(link::Message& message);
};

/// A resumable connection, on the control thread. It watches the control socket, and replaces that
/// and the link together. The side that first dialled makes every new link; the other one knocks.
class Tether : public std::enable_shared_from_this<Tether> {
 public:
  Tether(boost::asio::io_context& io, Registry& registry, std::shared_ptr<const Profile> profile,
         const link::Meeting& meeting, Identity peer);
  Tether(const Tether&) = delete;
  Tether& operator=(const Tether&) = delete;
  ~Tether();

  /// From here on its token is known, since the peer may end the first handshake earlier.
  [[nodiscard]] Ticket enrol(const os::SocketAddress& local);
  /// `stream_remote` is the far end of the link's TCP data connection, if it has one.
  void start(Ticket theirs, Wire control, const Relinked& made,
             const os::SocketAddress& stream_remote);
  /// Returns once the dialler is known to have ended the first handshake: by its confirmation, or
  /// by a resume if the path was cut just then. Throws an os::Error if the peer is lost first.
  [[nodiscard]] Awaitable<void> await_confirmation(Task& task);
  [[nodiscard]] const Token& token() const noexcept { return token_; }

  // As Connection.
  void watch(std::function<void(Outcome)> news);
  void link_failed(std::uint64_t generation, const os::Error& why);
  void close();
  /// For the KeepAlive of the attempts.
  void on_task_ended() noexcept;

  /// Serves a resume or a knock that has shown the token's name. Throws an os::Error.
  [[nodiscard]] Awaitable<void> receive(Task& task, Handshake& handshake, Kind call);

 private:
  /// How good a link is.
  struct Grade {
    std::size_t candidate = 0;
    std::size_t rails = 0;

    [[nodiscard]] bool worse_than(const Grade& other) const noexcept {
      return candidate != other.candidate ? candidate > other.candidate : rails < other.rails;
    }
  };
  /// From the failure of the link or the control socket until both are replaced.
  struct Outage {
    os::Deadline began;
    os::Deadline deadline;
    bool paced = false;
    /// An IP of the peer's that has answered or sent a reset, so that a refusal there is its own.
    std::optional<os::SocketAddress> witness;
    /// Until then the dialler of a reset connection may be on its way, past a door that refuses.
    os::Deadline redial_due{};
    bool stalled = false;  ///< The link's path takes no data, though a handshake may pass there.
    bool door_refused = false;
    bool listener_disowned = false;  ///< Whoever has the first address does not know the token.
  };

  // tether.cpp: the state, and the control socket.
  void hold(Wire control, const link::Link& link, std::size_t candidate);
  void adopt(Relinked made, Wire control);
  void on_confirmed();
  void read_control();
  void on_control_ended(const os::Error& error);
  void on_knock(link::Message& body);
  Outage& begin_outage(const std::string& why);
  void end(adv_status code, const std::string& what);
  void end_as_closed();
  void end_with(const os::Error& error) noexcept;
  template <class Work>
  void guarded(Work work) noexcept;

  // relinking.cpp: the attempts.
  void stir();
  [[nodiscard]] bool wants_link() const noexcept;
  Awaitable<void> mend(KeepAlive<Tether> self);
  Awaitable<void> step(Task& task);
  Awaitable<void> relink(Task& task);
  Awaitable<void> knock(Task& task);
  Awaitable<Race::Winner> reach(Task& task);
  Awaitable<void> call(Handshake& handshake, Kind kind, link::Message body);
  Awaitable<link::Message> hear_request(Handshake& handshake);
  void on_failed_attempt(const os::Error& error, os::Deadline began);
  [[nodiscard]] Profile narrowed_profile() const;
  [[nodiscard]] std::vector<Path> paths() const;
  [[nodiscard]] bool is_gone(const Race& race);
  [[nodiscard]] link::Message call_body(std::uint64_t generation) const;
  [[nodiscard]] os::Deadline deadline() const;
  void spare();
  void spare_if_late(os::Deadline planned);

  boost::asio::io_context& io_;
  Registry& registry_;
  const std::shared_ptr<const Profile> profile_;
  const bool active_;
  const Identity peer_;
  const os::SocketAddress first_remote_;
  const Token token_;
  std::optional<Ticket> theirs_;  ///< From the start on.

  std::function<void(Outcome)> news_;
  std::optional<Relinked> unheard_link_;  ///< The latest from before `watch`.
  std::optional<os::Error> unheard_error_;
  bool ended_ = false;
  bool confirmed_;
  std::weak_ptr<Task> first_handshake_;  ///< While it awaits the confirmation.

  std::optional<Wire> control_;
  os::SocketAddress control_remote_;
  os::SocketAddress stream_remote_;
  std::optional<Watch> watch_;

  std::uint64_t generation_ = 0;
  std::uint64_t last_attempt_ = 0;  ///< Each attempt has a generation of its own.
  Grade grade_;
  Grade best_;
  std::optional<Outage> outage_;
  std::string failure_;   ///< Of the present link, on either side.
  std::string refusals_;  ///< Of the last attempt to replace it that met the transports.
  std::string obstacle_;  ///< Why any later attempt failed.
  os::Deadline spared_until_{};
  std::set<std::string> hung_up_;  ///< In this outage. A proxy does that, and a stopped peer never.

  Pace pace_;
  os::Deadline due_{};        ///< The next attempt.
  std::optional<Task> task_;  ///< While there is anything to attempt.
  bool probing_ = false;
  std::weak_ptr<Task> visitor_;  ///< The dialler's attempt, on the other side.
};

}  // namespace adverb::bootstrap
