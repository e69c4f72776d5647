#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "memory/domain.hpp"
#include "os/bytes.hpp"
#include "os/clock.hpp"
#include "os/descriptor.hpp"
#include "os/error.hpp"

namespace adverb::link {

/// Every link takes frames of this size, so that a record of any kind fits.
inline constexpr std::size_t kMinFrameBytes = 1024;
/// A record's length field has 18 bits.
inline constexpr std::size_t kMaxFrameBytes = std::size_t{256} << 10;
/// With fewer, returning credits in pairs would stall.
inline constexpr std::uint32_t kMinFloor = 4;
/// The most queue pairs that one endpoint uses: one for each port of the largest GPU servers.
inline constexpr std::size_t kMaxRails = 8;

/// With three words before it and a header, it fills a cache line.
inline constexpr std::size_t kShortBody = os::kShortCopy;

/// Tells the control thread that a link has failed because its path takes no data. A program never
/// sees this code.
inline constexpr adv_status kStalled = ADV_ERR_TIMED_OUT;

/// What a link can do. Both ends agree on `frame_bytes`, `floor` and `attachments`.
struct Traits {
  std::size_t frame_bytes = 0;  ///< The largest frame.
  /// Frames that the peer may send from the moment that the link is made, unread.
  std::uint32_t floor = 0;
  /// Frames beyond their floors that all links with this `pool` take together; 0 for none.
  /// `pool` only identifies them. It stays valid while the transport lives.
  std::uint32_t pool_frames = 0;
  const void* pool = nullptr;
  /// The most of them for one link. This many frames of 8 KiB cover the round trip of any fabric.
  std::uint32_t most_lent = 96;
  std::size_t rendezvous_from = 0;  ///< From this size on, avoiding a copy is worth a round trip.
  bool attachments = false;         ///< Offers `attach`.

  std::size_t max_transfer = 0;  ///< The largest Transfer, or 0 if the link offers none.
  /// Where transfers' memory is registered. Null if it need not be; then only reads are offered.
  std::shared_ptr<memory::Domain> domain;
  std::uint32_t peer_domain = 0;  ///< The id of the peer's `domain`.
  std::size_t bounce_bytes = 0;   ///< Up to here, a transfer's local memory may be unregistered.
  bool atomics = false;           ///< Both devices offer atomic transfers.

  /// The peer is a process of this user on this host. Offers `pass` and `peer_stays`.
  bool shares = false;

  std::uint32_t megabits = 0;  ///< The nominal rate, or 0 if it is unknown.
  bool fallible = false;       ///< It can fail while both processes live.
};

/// For people: which way a link goes.
struct Route {
  std::string device;       ///< "mlx5_0:1"
  std::string description;  ///< "verbs mlx5_0:1 (InfiniBand, 200 Gb/s)"
  std::string caveat;       ///< Why it is slower than it could be, or empty.
};

/// One one-sided operation on at least one byte.
struct Transfer {
  enum class Kind { kRead, kWrite, kFetchAdd, kCompareSwap };

  Kind kind = Kind::kRead;
  std::byte* local = nullptr;  ///< An atomic puts the old word here.
  std::size_t size = 0;
  const memory::Registration* registration = nullptr;  ///< Of `local`, if it has one.
  std::uint64_t remote_address = 0;
  std::uint32_t remote_key = 0;
  std::uint64_t operand = 0;  ///< The addend, or the value to swap in.
  std::uint64_t expected = 0;
  void* cookie = nullptr;
  /// A write or an atomic ends only when its data is in the peer's memory. See Link::placed.
  bool until_placed = false;
};

/// Takes what a link delivers. Only Transport::poll calls it, never a method of Link; and it calls
/// no method of a link in turn. So by the time that a credit is returned, its buffer is free.
class Sink {
 public:
  /// The bytes are valid during the call. They may be unaligned, and a hostile peer may be changing
  /// them. `attached` bytes follow the frame: they go to the address returned, or nowhere if it is
  /// null, and then on_attachment is called, all before the next frame.
  virtual std::byte* on_frame(std::span<const std::byte> frame, std::size_t attached) = 0;
  virtual void on_attachment() = 0;
  /// What `reserve`, `flush`, `post` or `drained` last denied may now succeed.
  virtual void on_ready() = 0;
  /// A transfer succeeded. If `refused`, the peer's device denied access; on_failure follows.
  /// A transfer that fails otherwise is not reported: it ends with on_stopped.
  virtual void on_transfer(void* cookie, bool refused) = 0;
  /// The link is broken, and every frame that arrived has been delivered. Called at most once.
  virtual void on_failure(const os::Error& error) = 0;
  /// Nothing touches the memory of this side's transfers and attachments any more. The last call.
  virtual void on_stopped() = 0;

  /// on_frame may set it: the program should get a turn before more frames come. A link that
  /// heeds it clears it.
  bool sated = false;

 protected:
  ~Sink() = default;
};

/// Moves frames to one peer, reliably and in order.
///
/// The control thread makes a link and destroys it, so both may be slow. In between, from `start`
/// until it is stopped, it belongs to its engine's thread. It may be destroyed without a start.
/// No method throws: a broken link denies or discards, and reports on_failure at the next poll.
class Link {
 public:
  Link() = default;
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  virtual ~Link() = default;

  [[nodiscard]] const Traits& traits() const noexcept { return traits_; }
  [[nodiscard]] const Route& route() const noexcept { return route_; }
  /// More links to the same peer, by any port, in one order on both sides; fewer than kMaxRails.
  /// They have a `domain`, and carry only transfers. Each is started and stopped by itself, and
  /// destroyed with this one, whose route tells of them all.
  [[nodiscard]] std::span<const std::unique_ptr<Link>> rails() const noexcept { return rails_; }

  /// Frames that arrived earlier are delivered from the next poll on.
  virtual void start(Sink& sink) = 0;

  /// Room to build a frame of up to `bytes`, or null for now. Without a commit it has no effect.
  /// The room lasts until the link's next flush or its transport's next poll.
  [[nodiscard]] virtual std::byte* reserve(std::size_t bytes) = 0;
  /// Queues the first `bytes` of that room, at least one, as a frame.
  virtual void commit(std::size_t bytes) = 0;
  /// As commit, for a frame that carries none of the program's sends: credits, acknowledgements and
  /// replies. Such a frame never harms what a peer that has exited still has on its way.
  virtual void commit_control(std::size_t bytes) { commit(bytes); }
  /// As commit, with `attachment` to follow uncopied. It is in use until `flush` returns true.
  virtual void attach(std::size_t /*bytes*/, std::span<const std::byte> /*attachment*/) {}
  /// The attachment that is arriving was going to memory at `from`. Its rest goes to the same
  /// offset from `to`.
  virtual void move_attachment(const std::byte* /*from*/, std::byte* /*to*/) noexcept {}
  /// Queues a transfer, or returns false for now. Later frames arrive after a write's data.
  [[nodiscard]] virtual bool post(const Transfer& /*transfer*/) { return false; }
  /// A write or an atomic may end once the peer's NIC has it, before its data is in memory. Only
  /// what follows on the same link is then sure to see the data. True if all that have ended are
  /// placed; if not, the link sees to that without the peer's engine, and on_ready follows.
  [[nodiscard]] virtual bool placed() { return true; }
  /// The longest piece in which it now moves a transfer.
  [[nodiscard]] virtual std::size_t chunk_bytes() const noexcept { return traits_.max_transfer; }
  /// Sends what is queued. True if the kernel, ring or card has all of it.
  [[nodiscard]] virtual bool flush() = 0;

  /// Hands the peer a copy of a descriptor, ahead of the next frame. False if it cannot.
  [[nodiscard]] virtual bool pass(const os::Descriptor& /*item*/) { return false; }
  /// The oldest that the peer has passed. Empty if that fails.
  [[nodiscard]] virtual os::Descriptor take_passed() { return {}; }
  /// The peer has not stopped, so it has not changed what it lent. If false, on_failure follows.
  [[nodiscard]] virtual bool peer_stays() { return false; }

  /// A hint that a frame follows within a few hundred instructions.
  virtual void expect_frame() noexcept {}
  /// Whether `send_short` may be called, given that all that was queued has been flushed.
  [[nodiscard]] bool takes_short() const noexcept { return takes_short_; }
  /// Sends a frame of three words and up to kShortBody bytes at once. Returns ADV_OK, so that it
  /// can be the last call of a send: a card that refuses the frame has broken, as if just after.
  virtual adv_status send_short(std::uint64_t first, std::uint64_t second, std::uint64_t third,
                                const void* body, std::size_t size) noexcept;

  /// True if all that was flushed survives this process and this link. Where no event tells, the
  /// link need not call on_ready: the engine also asks every few milliseconds.
  [[nodiscard]] virtual bool drained() = 0;

  /// The link fails when its path has taken no data for this long although the peer has room. A NIC
  /// has a time-out of its own, and a ring has no path.
  virtual void set_stall_timeout(os::Duration /*timeout*/) noexcept {}
  /// True if the link has failed so, or is more than half way there.
  [[nodiscard]] virtual bool has_stalled() const noexcept { return false; }
  /// False until the path has taken more than the few short packets that start a link.
  [[nodiscard]] virtual bool has_carried_data() const noexcept { return true; }
  /// True while frames of a peer that has gone may still arrive, however long the link is silent.
  [[nodiscard]] virtual bool has_frames_under_way() noexcept { return false; }
  /// For a link that has stopped: true while destroying it could still lose frames that were
  /// flushed. No event tells when that ends.
  [[nodiscard]] virtual bool lingers() noexcept { return false; }

  /// From its return on, no transfer of the peer's reaches this side's memory. Frames that were
  /// flushed are still delivered, which may take it up to 2 s on a dead path. A link may then carry
  /// nothing more, and report on_failure. It comes before that of the rails, and may follow `stop`.
  virtual void fence() noexcept {}

  /// Ends delivery, and the peer's reading of this side's memory: a read that ends later fails.
  /// True if the link has stopped; if false, on_stopped follows and nothing else. Called once.
  [[nodiscard]] virtual bool stop() = 0;

 protected:
  static constexpr std::size_t kWordsBytes = 3 * sizeof(std::uint64_t);

  /// Builds the frame of `send_short`.
  static void build(std::byte* frame, std::uint64_t first, std::uint64_t second,
                    std::uint64_t third, const void* body, std::size_t size) noexcept {
    std::memcpy(frame, &first, sizeof first);
    std::memcpy(frame + sizeof first, &second, sizeof second);
    std::memcpy(frame + (2 * sizeof first), &third, sizeof third);
    os::copy_short(frame + kWordsBytes, body, size);
  }

  bool takes_short_ = false;
  Traits traits_;
  Route route_;
  std::vector<std::unique_ptr<Link>> rails_;
};

}  // namespace adverb::link
