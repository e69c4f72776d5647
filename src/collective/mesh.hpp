#pragma once

#include <array>
#include <list>
#include <memory>
#include <string>
#include <unordered_map>

#include "collective/notice.hpp"
#include "collective/relay_tree.hpp"
#include "engine/engine.hpp"

namespace adverb::collective {

struct Peer;

/// A dial, and then a connection with the receive that waits on it for notices and for its end.
struct Line {
  std::shared_ptr<Peer> peer;
  bool dialled = false;
  bool offered = false;  ///< The peer wants it. Otherwise it may be left over, and about to close.
  engine::Endpoint* endpoint = nullptr;
  std::list<Line>::iterator place = {};
  unsigned parting_ticks = 0;  ///< For which it has been open while the engine is being destroyed.
  protocol::Hook peer_hook = {};
  std::array<char, Notice::kMostBytes> inbox = {};
};

/// Another engine, or this one. A peer that has failed stays so: later groups get a new one.
struct Peer : std::enable_shared_from_this<Peer> {
  explicit Peer(std::uint64_t engine_id) noexcept : id(engine_id) {}
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;
  ~Peer();

  /// It stays so after a failure, since what has arrived can still be received.
  [[nodiscard]] bool connected() const noexcept { return to != nullptr && from != nullptr; }
  [[nodiscard]] bool has_failed() const noexcept {
    return error || (to != nullptr && to->session().status());
  }

  std::uint64_t id;
  engine::Endpoint* to = nullptr;
  engine::Endpoint* from = nullptr;  ///< The same, unless the peer is this engine.
  protocol::SharedError error;
  protocol::List<Line, &Line::peer_hook> lines;

  std::string address;  ///< Empty until a group names the peer. It holds the token: never print it.
  /// Null unless the peer is on another host or in another network namespace, where a firewall or
  /// NAT may let only one side dial.
  std::shared_ptr<const RelayTree> relays;
  bool wanted = false;  ///< An operation has needed the connection.
  /// A failed group has waited in vain to tell the peer why, so later ones do not wait.
  bool unresponsive = false;
  /// Dropping its request cancelled a send before the connection was there to take note.
  bool lost_send = false;
};

/// The connections that all groups of an engine share, one for each peer, made on demand.
///
/// Either side may dial, since that is how it learns that the other is dead. If both do, the one
/// with the lower id chooses, and the connection that is left over is closed by its dialler.
class Mesh final : private engine::Poster {
 public:
  class Owner {
   public:
    /// The peer has connected, or failed.
    virtual void on_peer(Peer& peer) noexcept = 0;
    /// A peer that has `relays` has become `wanted`. Only `fail` ends the wait for it.
    virtual void on_distant_peer_wanted(Peer& peer) = 0;
    /// A dial has ended without failing its peer, which is not `wanted` or may yet dial back.
    virtual void on_dial_failed(Peer& peer, const protocol::SharedError& error) noexcept = 0;
    /// An exception ends the connection.
    virtual void on_notice(Peer& peer, const Notice& notice) = 0;
    /// A kFailed notice has left, or never will.
    virtual void on_failure_told(std::uint64_t peer_id, std::uint64_t group_id) noexcept = 0;

   protected:
    ~Owner() = default;
  };

  /// Starts to listen; `accept` must follow. Throws an os::Error.
  Mesh(engine::Engine& engine, Owner& owner);
  ~Mesh();

  [[nodiscard]] const std::string& address() const noexcept { return address_; }
  /// The peer with this id. A new one is made if there is none, or if it has failed.
  [[nodiscard]] std::shared_ptr<Peer> peer(std::uint64_t id);
  /// Null if there is none that has not failed.
  [[nodiscard]] Peer* find(std::uint64_t id) const noexcept;
  /// The peer with this id that can be told things, if there is one.
  [[nodiscard]] Peer* reachable(std::uint64_t id) const noexcept;
  /// Forgets a peer that has no connection, no dial and no group.
  void release(std::uint64_t id) noexcept;

  /// Connects, unless that is done or under way. The owner hears of it later, even of a failure.
  void want(Peer& peer) {
    if (!peer.connected() && !peer.wanted) [[unlikely]] {
      start_wanting(peer);
    }
  }
  /// The same, but the peer does not fail if the dial does.
  void dial(Peer& peer);
  /// Stops waiting for a peer that has not connected.
  void fail(Peer& peer, protocol::SharedError error) noexcept;
  /// Whether a peer that wants this engine at the same time would be the one to choose.
  [[nodiscard]] bool defers_to(const Peer& peer) const noexcept { return peer.id < engine_.id(); }

  /// To a connected peer, behind what has been sent to it. With `more` the notice may wait for the
  /// next message, or the next progress.
  void tell(Peer& peer, const Notice& notice, bool more = false);
  /// Declines what a connected peer has sent on a channel, so that its sends end.
  void discard(Peer& peer, std::uint64_t channel) noexcept;
  /// Posts the next accept, unless one is posted. If memory is short, the owner's `attend` follows.
  void accept() noexcept;
  /// For each tick while the engine is being destroyed. A peer that has not chosen a connection for
  /// a second is computing or stopped, so this side takes the connection that the peer will choose.
  void choose_for_idle_peers() noexcept;
  void close() noexcept;

 private:
  // A notice that has not left.
  struct Outgoing {
    std::string bytes;
    Notice::Kind kind;
    std::uint64_t peer_id;
    std::uint64_t group_id;
  };

  void on_part_ended(engine::Request& part) noexcept override;
  [[nodiscard]] engine::Request& make_part(engine::Request::Kind kind, void* subject);
  [[nodiscard]] Line& add_line(Peer& peer, bool dialled);
  void start_wanting(Peer& peer);
  void take_accepts() noexcept;
  void on_line_moved(engine::Request& part) noexcept;
  void on_accepted(engine::Request& part);
  void open(Line& line, engine::Request& made);
  void listen_on(Line& line);
  void on_heard(Line& line, const engine::Request& part);
  void tell_over(engine::Endpoint& endpoint, const Notice& notice, bool more);
  void on_sent(const engine::Request& part) noexcept;
  void choose(Line& line);
  void on_connected(Peer& peer) noexcept;
  void pass_on_lines(Peer& old);
  void end(Line& line, protocol::SharedError error) noexcept;

  engine::Engine& engine_;
  Owner& owner_;
  engine::Listener& listener_;
  std::string address_;
  std::unordered_map<std::uint64_t, std::shared_ptr<Peer>> peers_;
  std::list<Line> lines_;
  protocol::List<engine::Request, &engine::Request::part_hook> notices_;  // That have not left.
  engine::Request* accept_ = nullptr;
  bool closed_ = false;
};

}  // namespace adverb::collective
