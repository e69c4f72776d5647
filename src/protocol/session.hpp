#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <deque>
#include <new>
#include <string_view>

#include "link/link.hpp"
#include "protocol/counters.hpp"
#include "protocol/flow.hpp"
#include "protocol/gpu_work.hpp"
#include "protocol/hub.hpp"
#include "protocol/session_parts.hpp"
#include "protocol/tuner.hpp"

namespace adverb::protocol {

/// The protocol with one peer, over one link and its rails at a time. It does no I/O of its own.
///
/// What the link delivers only changes state and marks the session dirty; `service` does all the
/// sending. An operation that may be in the link's or the peer's hands ends only when they are done
/// with it, or when the link has stopped.
///
/// session.cpp has its life, and session_*.cpp each one kind of its work.
class Session final : public Member, private link::Sink {
 public:
  /// Each call comes from inside the session, and must only take note.
  class Owner {
   public:
    /// The session failed, or the peer closed it.
    virtual void on_ended() noexcept = 0;
    /// Closing only waits for the link to drain, which may raise no event: call `service` soon.
    virtual void on_draining() noexcept = 0;
    /// A link has failed, and the session has interrupted itself. Once the frames that had arrived
    /// are delivered, call `suspend` or `fail`. Only if it is resumable or has rails.
    virtual void on_interrupted(const os::Error& why) noexcept = 0;
    /// The link has stopped, and may be destroyed. The session has too, or is suspended.
    virtual void on_stopped() noexcept = 0;
    virtual void on_fallback(const os::Error& why) = 0;

   protected:
    ~Owner() = default;
  };

  enum class Sent : std::uint8_t { kNo, kDone, kLeaving };

  /// Starts `link`. `peer` is the subject of errors, and outlives the session. A `resumable`
  /// session keeps what it must to go on over another link; so must its peer.
  Session(Hub& hub, Owner& owner, link::Link& link, std::string_view peer, bool resumable = false);
  /// It has stopped, and no operation is bound to it.
  ~Session();

  /// Sends a small message at once, if nothing speaks against it. After kLeaving the
  /// caller passes an operation for it to `await_departure`.
  [[nodiscard]] Sent try_send(std::uint64_t channel, std::uint64_t tag, const void* data,
                              std::size_t size) noexcept;
  void await_departure(Operation& op) noexcept;
  /// A hint that `try_send` follows.
  void expect_send() noexcept {
    if (direct_below_ != 0) {
      link_->expect_frame();
    }
  }

  // The short cuts, of which session_plain.hpp has the code.

  /// True if a send can leave at once, and then it must go to `send_short`.
  [[nodiscard]] inline bool claim_short_send(std::size_t size) noexcept;
  /// Returns ADV_OK.
  inline adv_status send_short(std::uint64_t channel, std::uint64_t tag, const void* data,
                               std::size_t size) noexcept;
  /// True if a send would wait for the next `service` anyway, and so may go to `send_plain`.
  [[nodiscard]] bool accumulates(std::size_t size) const noexcept {
    return size < direct_below_ && burst_ == kSendsAtOnce && burst_round_ == hub_.round;
  }
  /// Posts a bound, plain send that has its `size`.
  inline void send_plain(Operation& op) noexcept;
  /// True if a receive would wait, and so may go to `receive_plain`.
  [[nodiscard]] bool awaits_messages() const noexcept { return inbox_.count == 0 && !status_; }
  inline void receive_plain(Operation& op) noexcept;

  /// Posts a bound send. With `more` it waits for the next `service`.
  void send(Operation& op, bool more) noexcept;
  /// Posts a bound one-sided operation. Throws an os::Error if the key does not permit it.
  void access(Operation& op, const RemoteKey& key, bool more);
  void flush(Operation& op) noexcept;
  void close(Operation& op) noexcept;
  /// Gives one of this session's unmatched messages to a receive or a probe.
  void take(Operation& op, Unmatched& message) noexcept;
  void cancel(Operation& op) noexcept;
  /// Fails the next flush or close, for an orphan that was cancelled before it was posted here.
  void note_lost_send() noexcept;
  /// See Hub::withdraw. `op` is a receive that has matched.
  void withdraw(Operation& op, std::uint64_t ticket);
  /// Makes the message of a receive or a claim that has ended well unmatched again, or claimed
  /// under `ticket`. Changes nothing if it throws.
  void give_back(Operation& op, std::uint64_t ticket);

  /// How these bytes of a GPU would be sent (kRemoteRead) or received (kLocalWrite).
  [[nodiscard]] GpuRoute route_of(memory::Place place, std::span<const std::byte> bytes,
                                  unsigned access);
  /// Throws an os::Error if a send or a receive would be staged, and that is forbidden.
  void check_route(Operation& op);

  /// Closes without waiting for the peer, which changes no memory here from then on, and forgets
  /// unmatched messages. Short sends go on up to the last orphan; every other operation ends.
  void drop() noexcept;
  void fence_if_dropped() noexcept;
  /// Ends the session with this error, unless it has ended. `service` then stops the link.
  void fail(adv_status code, std::string_view cause) noexcept;
  /// Runs `work`, and fails the session if that throws.
  template <class Work>
  void guarded(Work work) noexcept;
  /// Stops whatever is in flight, by ending the session.
  void abort() noexcept;
  /// Asks the peer to slow down or go on, by what this side now holds without a receive.
  void update_pressure() noexcept;
  [[nodiscard]] bool has_paused_peer() const noexcept {
    return flow_.pressure() == Pressure::kPause;
  }
  /// Ends a posted receive whose message cannot come while the peer is paused.
  void fail_starved(Operation& receive) noexcept;
  void tell_revoked(std::uint64_t id) noexcept;

  /// Sends no more on this link, but still takes frames in. Operations queue up meanwhile. False
  /// if it was not running.
  bool interrupt() noexcept;
  /// Stops the link of an interrupted session.
  void suspend() noexcept;
  /// Starts `link` for a suspended session. If that throws std::bad_alloc, nothing has changed.
  void resume(link::Link& link);

  /// Sends what can be sent, and moves flushing, closing and failing on.
  void service() noexcept;

  /// Operations that name a session keep it in existence.
  void bind(Operation& op) noexcept {
    op.session = this;
    ++bound_;
  }
  void unbind() noexcept { --bound_; }
  [[nodiscard]] bool has_bound() const noexcept { return bound_ != 0; }

  /// Null while it takes new operations.
  [[nodiscard]] const SharedError& status() const noexcept { return status_; }
  [[nodiscard]] bool stopped() const noexcept { return state_ == State::kStopped; }
  [[nodiscard]] bool suspended() const noexcept { return state_ == State::kSuspended && !failure_; }
  [[nodiscard]] bool resumable() const noexcept {
    return resumable_ && (!dropped_ || has_unconfirmed() || !outgoing_.empty());
  }
  /// The peer has not acknowledged every message that was written to a link.
  [[nodiscard]] bool has_unconfirmed() const noexcept { return flow_.acked() < last_data_; }
  /// Messages, or their data, have yet to be handed to the present link.
  [[nodiscard]] bool has_unsent() const noexcept {
    return !outgoing_.empty() || (has_unconfirmed() && (unflushed_ != 0 || !caught_up()));
  }
  [[nodiscard]] std::uint64_t chunked_from() const noexcept { return chunked_from_; }
  [[nodiscard]] std::uint64_t rendezvous_from() const noexcept {
    return tuner_ ? tuner_->threshold() : rendezvous_from_;
  }
  /// The longest piece in which a rendezvous now moves.
  [[nodiscard]] std::uint64_t chunk_bytes() const noexcept;
  [[nodiscard]] Counters counters() const noexcept;
  [[nodiscard]] Inbox& inbox() noexcept { return inbox_; }
  [[nodiscard]] Owner& owner() const noexcept { return owner_; }

 private:
  enum class State : std::uint8_t {
    kRunning,
    kInterrupted,
    kSuspending,
    kSuspended,
    kStopping,
    kStopped
  };

  // Posting a few messages and then computing should overlap; a longer burst gains more by sharing
  // frames.
  static constexpr unsigned kSendsAtOnce = 4;
  // Below this, copying into a frame is cheaper than a system call for the piece.
  static constexpr std::uint64_t kMinAttachment = std::uint64_t{16} << 10;
  // Bounds how long a small message waits behind a large one.
  static constexpr std::uint64_t kMaxAttachment = std::uint64_t{4} << 20;

  // Below this, staging a GPU's memory in frames is quicker than any round trip.
  static constexpr std::uint64_t kGpuDirectFrom = std::uint64_t{64} << 10;

  // link::Sink
  std::byte* on_frame(std::span<const std::byte> frame, std::size_t attached) override;
  void on_attachment() override;
  void on_ready() override { mark_dirty(); }
  void on_transfer(void* cookie, bool refused) override;
  void on_failure(const os::Error& error) override;
  void on_stopped() override;

  // session.cpp
  void adopt(link::Link& link);
  // It has a link that both sides have taken up.
  [[nodiscard]] bool linked() const noexcept {
    return state_ == State::kRunning && !awaits_resumption_;
  }
  // And nothing that was lost has yet to be sent again.
  [[nodiscard]] bool caught_up() const noexcept {
    return linked() && !owes_resumption_ && !backlog_.has_lost();
  }
  void mark_dirty() noexcept;
  [[nodiscard]] bool may_start_now() noexcept;
  void kick(bool more) noexcept;
  void enqueue(Operation& op, bool more) noexcept;
  void release(Operation& op);
  void end(Operation& op) noexcept;
  void refuse_new_work(SharedError error) noexcept;
  void end_waiting_sends(const SharedError& error) noexcept;
  void stop() noexcept;
  void stop_links() noexcept;
  void finish() noexcept;

  // session_plain.hpp
  inline void end_plainly(Operation& op) noexcept;
  [[nodiscard]] inline Operation* plain_taker(std::uint64_t tag, std::size_t size) noexcept;
  inline void end_plain_receive(Operation& op, std::size_t size) noexcept;

  // session_frames.cpp
  void pump();
  [[nodiscard]] bool settle();
  [[nodiscard]] bool send_frame();
  void write_controls(Writer& out);
  void write_queued(Writer& out);
  void write_plain_sends(Writer& out);
  void control(const Control& record);
  void update_direct_limit() noexcept;
  void take_head_start();
  void borrow(std::uint32_t wanted);
  void repay(std::uint32_t frames) noexcept;
  void set_stalled(bool stalled) noexcept;

  // session_arrivals.cpp
  std::byte* take_frame(std::span<const std::byte> frame, std::size_t attached);
  std::byte* take_foremost(std::span<const std::byte> frame, std::size_t attached);
  std::byte* take_records(std::span<const std::byte> frame, std::size_t attached);
  std::byte* reject_frame() noexcept;
  void take_header(const FrameHeader& header);
  [[nodiscard]] unsigned take_plain_records(Reader& in, unsigned most);
  std::byte* dispatch(const RecordHead& head, Reader body, std::size_t attached);

  // session_sending.cpp
  [[nodiscard]] bool write_message(Operation& op, Writer& out);
  [[nodiscard]] bool write_chunks(Operation& op, Writer& out);
  [[nodiscard]] bool write_announcement(Operation& op, Writer& out, bool copies);
  [[nodiscard]] Tuner* tuner_for(const Operation& op);
  void write_pushed(Writer& out);
  void leave(Operation& op) noexcept;
  void on_pull(std::uint64_t id, std::uint64_t wish, const Pull& pull);
  [[nodiscard]] SharedError declined_error() const noexcept;
  void on_done(std::uint64_t id, std::uint64_t protocol);

  // session_receiving.cpp
  [[nodiscard]] Operation* match(std::uint64_t channel, std::uint64_t tag, std::uint64_t size);
  void describe(Operation& op, std::uint64_t tag, std::uint64_t size) noexcept;
  [[nodiscard]] bool truncates(Operation& op);
  Unmatched* hold(const RecordHead& head, Unmatched::Form form, std::uint64_t size,
                  std::size_t stored, Operation* claimant);
  void on_eager(const RecordHead& head, std::span<const std::byte> data);
  void on_first(const RecordHead& head, Reader body);
  void on_more(std::span<const std::byte> data);
  void receive_held(Operation& op, Unmatched& message);

  // session_pressure.cpp
  void check_pressure_is_heeded(bool brings_data) const;
  [[nodiscard]] Pressure pressure_needed() const noexcept;
  void drop_message(Unmatched& message) noexcept;
  void forget_messages() noexcept;
  void forget_incomplete_messages() noexcept;
  void take_pressure(const FrameHeader& header) noexcept;
  [[nodiscard]] bool pass_pause() noexcept;
  [[nodiscard]] bool must_keep_data() const noexcept { return peer_pressure_ != Pressure::kNone; }

  // session_undoing.cpp
  Unmatched& keep_returned(Operation& op, std::uint64_t written, std::uint64_t ticket);
  Unmatched& hold_place(const Operation& op, std::uint64_t ticket);
  void offer(Unmatched& message) noexcept;
  void take_returned(Operation& op) noexcept;
  void forget_returned(std::uint64_t arrival) noexcept;
  void end_returned(Operation& transfer) noexcept;

  // session_fetching.cpp
  void on_announce(const RecordHead& head, Reader body);
  void fetch(Operation& op, std::uint64_t id, std::span<const std::byte> ranges, bool pushed);
  [[nodiscard]] bool prepare_reads(Operation& op, std::span<const std::byte> ranges);
  void post_reads();
  void write_pull(std::uint64_t id, Writer& out);
  std::byte* on_data(std::uint64_t id, Reader body, std::size_t attached);
  void note_pulled(Operation& op, std::uint64_t end);
  void conclude(Operation& op);

  // session_access.cpp
  void check_access(Operation& op, const RemoteKey& key) const;
  void prepare_native(Operation& op, const RemoteKey& key);
  [[nodiscard]] std::optional<std::size_t> atomic_rail(const Operation& op) const noexcept;
  [[nodiscard]] SharedError refusal() const noexcept;
  void post_accesses();
  void write_notification(Operation& op, RecordKind kind, Writer& out);
  [[nodiscard]] bool write_access(Operation& op, Writer& out);
  void ask(Operation& op, Extent local);
  void on_answer(const RecordHead& head, std::span<const std::byte> data);
  void on_revoked(std::uint64_t id);

  // session_transfers.cpp
  [[nodiscard]] memory::Pin pin_in(memory::Domain& domain, const Operation& op,
                                   const Payload::Piece& piece, unsigned access, bool may_bounce);
  [[nodiscard]] memory::Pin pin_piece(Operation& op, Payload::Piece& piece, std::size_t rail,
                                      unsigned access);
  [[nodiscard]] const link::Traits& traits_of(std::size_t rail) const noexcept {
    return rail != 0 ? rails_->traits(rail) : traits_;
  }
  [[nodiscard]] bool post_on(std::size_t rail, const link::Transfer& transfer, bool is_chunk);
  // False if `way` is, or throws an os::Error: then the owner hears why.
  template <class Way>
  [[nodiscard]] bool attempt(Way way);
  [[nodiscard]] bool pin(Operation& op, unsigned access, bool may_bounce);
  [[nodiscard]] std::size_t rail_count() const noexcept { return rails_ ? rails_->size() : 1; }
  [[nodiscard]] std::size_t rails_for(Operation& op) const;
  void spread(Operation& op, unsigned access, unsigned mask);
  [[nodiscard]] bool post_transfer(Operation& op, link::Transfer transfer, std::uint64_t limit,
                                   std::size_t range, std::size_t rail = 0);

  // session_gpus.cpp
  GpuWork& gpu_work();
  [[nodiscard]] std::size_t nearest_rail(int device) const;
  [[noreturn]] static void refuse_staging(std::string_view why);
  [[nodiscard]] bool must_not_stage(const Operation& op) const noexcept;
  void permit_staging(const Operation& op) const;
  [[nodiscard]] bool pass_gates() noexcept;
  void count_direct(Operation& op);
  void advance_gpu_work();
  static void land(Operation& op) noexcept;
  void drop_gpu_work() noexcept;

  // session_lending.cpp
  [[nodiscard]] bool take_up_loans(Operation& op, std::uint64_t wish);
  void advance_lending();
  [[nodiscard]] bool lend(GpuWork::Lent& lent);
  [[nodiscard]] bool has_loan_to_tell();
  void write_loans(Writer& out);
  void on_return(std::uint64_t copied);

  // session_borrowing.cpp
  [[nodiscard]] std::uint64_t wish_for(Operation& op);
  void on_loan(std::uint64_t id, Reader body);
  void advance_borrowing();
  void open_loan(GpuWork::Borrowed& borrowed);
  void refuse_loan(GpuWork::Borrowed& refused);
  [[nodiscard]] bool start_steps(GpuWork::Borrowed& borrowed);
  [[nodiscard]] bool start_read(GpuWork::Step& step, Payload::Piece& piece);
  void end_steps();
  void return_loans();

  // session_resuming.cpp
  void keep(const Writer& out) noexcept;
  adv_status keep_and_send(std::uint64_t header, RecordHead head, const void* data,
                           std::size_t size) noexcept;
  [[nodiscard]] bool exchange_resumptions();
  void on_resumption(Reader in);
  void restart_rendezvous();
  void restart_accesses(std::uint64_t arrived, std::uint64_t last_refused);
  [[nodiscard]] SharedError unknown_outcome() const noexcept;
  void write_lost(Writer& out);
  [[nodiscard]] bool write_again(const Backlog::Record& record, Writer& out);
  void end_replay(std::uint64_t last_frame) noexcept;

  // session_answering.cpp
  memory::Stager& stager_for_peer(std::optional<memory::Stager> GpuWork::* which);
  void end_staging_for_peer();
  void on_write(std::uint64_t id, Reader body);
  void on_write_end(const RecordHead& head, Reader body);
  void on_atomic(const RecordHead& head, const AtomicOperands& operands);
  void answer(const Answer& answer);
  void write_answers(Writer& out);

  // session_closing.cpp
  void service_barrier(Operation& op) noexcept;
  void end_sends_after_orphans(const SharedError& error) noexcept;
  [[nodiscard]] bool has_barrier_to_start() const noexcept;
  void advance_flushes();
  void advance_closing();
  [[nodiscard]] bool closing_is_done();
  void begin_closing(std::string_view cause) noexcept;
  void note_undelivered(Operation& op) noexcept;
  [[nodiscard]] SharedError orphan_error() const noexcept;
  void end_barrier(Operation& op) noexcept;
  void on_goodbye();

  Hub& hub_;
  Owner& owner_;
  link::Link* link_ = nullptr;    // Null while it has stopped.
  std::unique_ptr<Rails> rails_;  // Null if the link has none.
  Flow flow_;
  std::uint64_t direct_below_ = 0;  // try_send takes shorter messages; 0 when it must take none.
  std::uint64_t short_below_ = 0;   // The same for the short cuts, in both directions.
  std::uint64_t unflushed_ = 0;     // Roughly the bytes that the link holds and has not sent.
  std::uint64_t last_data_ = 0;     // The last frame whose arrival a flush must prove.
  std::uint64_t burst_round_ = 0;
  unsigned burst_ = 0;
  unsigned bound_ = 0;
  unsigned barriers_ = 0;  // Flushes that wait, and closing.
  State state_ = State::kRunning;
  bool stalled_ = false;  // Something waits for a credit.
  bool giving_back_ = false;
  Pressure peer_pressure_ = Pressure::kNone;
  bool peer_closed_ = false;
  bool closing_ = false;
  bool said_goodbye_ = false;
  bool dropped_ = false;
  bool peer_dropped_ = false;   // The peer resumed only to deliver its last sends.
  bool write_refused_ = false;  // Of the peer's current write.
  const bool resumable_;
  bool throttled_ = false;  // Messages wait for the backlog to shrink.
  bool owes_resumption_ = false;
  bool awaits_resumption_ = false;
  Backlog backlog_;
  Inbox inbox_{this};
  Counters counters_;

  Order outgoing_;   // Sends, one-sided operations and flushes, in the order posted.
  Order receiving_;  // Matched receives that have not ended.
  Order closers_;
  Queue sending_;    // Not yet wholly written, announced or posted.
  Queue pushing_;    // Announced sends whose data the peer wants in frames.
  Queue leaving_;    // Waiting for the link's flush.
  Queue fetching_;   // Receives with reads left to post.
  Queue rewriting_;  // Writes whose notifications were lost, in order.
  std::deque<Control> controls_;
  boost::unordered_flat_map<std::uint64_t, Operation*> announced_;
  boost::unordered_flat_map<std::uint64_t, Operation*> pulled_;
  std::uint64_t last_id_ = 0;
  std::uint64_t last_announced_ = 0;  // By the peer.
  std::uint64_t stale_ranges_ = 0;    // Announcements up to this id came over an earlier link.
  std::uint64_t last_refused_ = 0;    // Of the peer's notifications.
  Incoming incoming_;
  Operation* attaching_ = nullptr;  // Where the current attachment goes, and up to which offset.
  std::uint64_t attaching_end_ = 0;

  std::deque<Question> questions_;
  std::deque<Answer> answers_;
  std::unique_ptr<Revoked> revoked_;  // Null until there is one.
  std::unique_ptr<GpuWork> gpu_;      // The same.

  link::Traits traits_;
  CreditPool* pool_ = nullptr;
  std::uint64_t rendezvous_from_ = 0;  // The tuner may raise it.
  std::unique_ptr<Tuner> tuner_;       // Null until a message is that long.
  std::uint64_t chunked_from_ = 0;
  std::string_view peer_;
  SharedError status_;       // Why it takes no new operations.
  SharedError failure_;      // Why those in flight end.
  SharedError undelivered_;  // Why no flush can succeed any more.
  SharedError refused_;      // Why the next flush that is posted cannot.
};

inline void Session::mark_dirty() noexcept {
  if (!dirty_hook.is_linked()) {
    hub_.dirty.push_back(*this);
    hub_.chores = true;
  }
}

inline bool Session::may_start_now() noexcept {
  if (burst_round_ != hub_.round) {
    burst_round_ = hub_.round;
    burst_ = 0;
  }
  if (burst_ == kSendsAtOnce) {
    return false;
  }
  ++burst_;
  return true;
}

template <class Way>
bool Session::attempt(Way way) {
  try {
    return way();
  } catch (const os::Error& error) {
    ++counters_.fallbacks;
    owner_.on_fallback(error);
    return false;
  }
}

// Whatever goes wrong in the middle of the protocol leaves it in no state to go on.
template <class Work>
void Session::guarded(Work work) noexcept {
  try {
    work();
  } catch (const os::Error& error) {
    fail(error.code(), error.message());
  } catch (const std::bad_alloc&) {
    fail(ADV_ERR_NO_RESOURCES, "the process is out of memory.");
  }
}

}  // namespace adverb::protocol
