#pragma once

#include <array>
#include <list>
#include <memory>
#include <string>
#include <unordered_map>

#include "engine/engine.hpp"

namespace adverb::collective {

/// What one engine's groups tell another's, beside their data. Its fields are little-endian.
struct Notice {
  enum class Kind : std::uint32_t {
    kChosen,   ///< Use the connection that this came over.
    kWaiting,  ///< The sender has long waited in this collective, which `text` describes.
    kLate,     ///< Its time for that is up, so it asks the rank before it who is missing.
    kFailed,   ///< The group has failed with `code` and `text`. No more of its data follows.
  };

  void set_text(std::string_view words) noexcept;
  /// Safe to print.
  [[nodiscard]] std::string words() const;

  std::uint32_t version = 0;
  Kind kind = Kind::kChosen;
  std::uint64_t group = 0;
  std::uint64_t sequence = 0;
  std::uint64_t signature = 0;
  adv_status code = ADV_OK;
  std::array<char, 924> text{};
};

/// Another engine, or this one. A peer that has failed stays so: later groups get a new one.
struct Peer {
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
  std::string address;  ///< Empty until a group names it.
  engine::Endpoint* to = nullptr;
  engine::Endpoint* from = nullptr;  ///< The same, unless the peer is this engine.
  protocol::SharedError error;
  unsigned lines = 0;  ///< Its connections, and attempts at one.
};

/// The connections that all groups of an engine share, one for each peer, made on demand.
///
/// Either side may dial, since that is how it learns that the other is dead. If both do, the one
/// with the lower id chooses, and the connection that is left over is closed by its dialler.
class Mesh final : private engine::Poster {
 public:
  class Owner {
   public:
    /// It has connected, or failed.
    virtual void on_peer(Peer& peer) noexcept = 0;
    virtual void on_notice(Peer& peer, const Notice& notice) noexcept = 0;
    /// A notice has left, or never will.
    virtual void on_told(const Notice& notice) noexcept = 0;

   protected:
    ~Owner() = default;
  };

  /// Starts to listen. Throws an os::Error.
  Mesh(engine::Engine& engine, Owner& owner);
  ~Mesh();

  [[nodiscard]] const std::string& address() const noexcept { return address_; }
  /// For a new group. One that has failed is replaced, unless it has left messages on `channel`.
  [[nodiscard]] std::shared_ptr<Peer> peer(std::uint64_t id, const std::string& address,
                                           std::uint64_t channel);
  /// The peer with this id that can be told things, if there is one.
  [[nodiscard]] Peer* reachable(std::uint64_t id) const noexcept;
  /// Connects, unless that is done or under way. The owner hears of it later, even of a failure.
  void want(const std::shared_ptr<Peer>& peer);
  /// Whether a peer that wants this engine at the same time would be the one to choose.
  [[nodiscard]] bool defers_to(const Peer& peer) const noexcept { return peer.id < engine_.id(); }
  /// To a connected peer, behind what has been sent to it.
  void tell(Peer& peer, const Notice& notice);
  /// Declines what a connected peer has sent on a channel, so that its sends end.
  void discard(Peer& peer, std::uint64_t channel) noexcept;
  /// Forgets the peers that have failed, and that nobody needs.
  void sweep() noexcept;
  void close() noexcept { closed_ = true; }

 private:
  // A dial, and then a connection with the receive that waits on it for notices and for its end.
  struct Line {
    std::shared_ptr<Peer> peer;
    engine::Endpoint* endpoint = nullptr;
    bool dialled = false;
    Notice inbox;
    std::list<Line>::iterator place;
  };

  void on_part_ended(engine::Request& part) noexcept override;
  [[nodiscard]] engine::Request& make_part(engine::Request::Kind kind, void* subject);
  [[nodiscard]] Line& add_line(const std::shared_ptr<Peer>& peer, bool dialled);
  void accept();
  void on_accepted(engine::Request& part);
  void open(Line& line, engine::Request& made);
  void listen_on(Line& line);
  void on_heard(Line& line, const engine::Request& part);
  void choose(Line& line);
  void pass_on_lines(const std::shared_ptr<Peer>& old);
  void end(Line& line, protocol::SharedError error) noexcept;

  engine::Engine& engine_;
  Owner& owner_;
  engine::Listener& listener_;
  std::string address_;
  std::unordered_map<std::uint64_t, std::shared_ptr<Peer>> peers_;
  std::list<Line> lines_;
  bool closed_ = false;
};

}  // namespace adverb::collective
