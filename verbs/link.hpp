#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "link/link.hpp"
#include "os/clock.hpp"
#include "verbs/hub.hpp"
#include "verbs/queue_pair.hpp"

namespace adverb::verbs {

/// What a link's peer must know of it.
struct LinkDetails {
  QueuePairDetails queue_pair;
  std::uint64_t pattern_address = 0;
  std::uint32_t pattern_key = 0;
  std::uint32_t domain = 0;
  std::uint32_t floor = 0;
  std::uint32_t frame_bytes = 0;
  std::uint32_t max_transfer = 0;
  std::uint32_t atomics = 0;
};

/// A link over one reliable queue pair.
class Link final : public link::Link, public Waiter {
 public:
  /// `polled` lists the hubs that the engine polls, and keeps their owner alive. This and the
  /// following steps of a handshake run on the control thread, and throw an os::Error.
  Link(Hub& hub, std::shared_ptr<std::vector<Hub*>> polled, const Path& path);
  ~Link() override;

  [[nodiscard]] const LinkDetails& details() const noexcept { return details_; }
  /// Checks the peer's details, and takes the smaller limits.
  void agree(const LinkDetails& peer);
  [[nodiscard]] QueuePair& queue_pair() noexcept { return queue_pair_; }
  /// Reads the peer's pattern, with no help from either engine. Call it until it returns true.
  [[nodiscard]] bool try_out();
  void add_caveat(const std::string& text);
  /// Makes the route tell of its port's queue pairs. Call it before `add_rail`.
  void describe_queue_pairs(std::size_t count);
  /// Takes a link to the same peer, and adds its port to the route if that is new.
  void add_rail(std::unique_ptr<Link> rail);

  void start(link::Sink& sink) override;
  std::byte* reserve(std::size_t bytes) override;
  void commit(std::size_t bytes) override;
  bool post(const link::Transfer& transfer) override;
  bool placed() override;
  bool flush() override;
  adv_status send_short(std::uint64_t first, std::uint64_t second, std::uint64_t third,
                        const void* body, std::size_t size) noexcept override;
  bool drained() override;
  void fence() noexcept override;
  bool stop() override;

 private:
  friend class Hub;

  // A link that waits for its eviction counts as stopped, since it has nothing to report.
  enum class Phase { kNew, kStarted, kFailed, kStopping, kEvicted, kStopped };

  Link(Hub& hub, std::shared_ptr<std::vector<Hub*>> polled, const Path& path,
       const std::lock_guard<std::mutex>& membership);

  [[nodiscard]] std::uint32_t number() const noexcept { return details_.queue_pair.number; }
  [[nodiscard]] bool is_cut_by(const Fault& fault) const;
  void start_trial();
  void post_staged();
  void post_flush_read();
  void fail_to_post(int number);
  void wait_for_room(bool with_buffer);
  void halt();
  void break_now(os::Error error);
  void await_acknowledgements() noexcept;
  // False once the link has failed.
  [[nodiscard]] bool retire_sends() noexcept;
  // True if only a new flush READ can prove that all that was posted has arrived.
  [[nodiscard]] bool lacks_proof() const {
    return unconfirmed_ || (sends_.has_unplaced() && !sends_.has_posted());
  }
  [[nodiscard]] bool all_arrived() const { return !sends_.has_posted() && !lacks_proof(); }

  // The caller of all these has passed the hub's turnstile.
  [[nodiscard]] bool receiving() const { return phase_ == Phase::kStarted && !error_; }
  // A write with immediate data would claim a length that the buffer does not have.
  [[nodiscard]] bool is_good_frame(const ibv_wc& completion) const {
    return completion.qp_num == number() && completion.status == IBV_WC_SUCCESS &&
           completion.opcode == IBV_WC_RECV && phase_ == Phase::kStarted;
  }
  /// Returns whether the buffer is free.
  [[nodiscard]] bool on_received(const ibv_wc& completion) {
    if (is_good_frame(completion)) [[likely]] {
      sink_->on_frame({Buffer::of(completion).data(), completion.byte_len}, 0);
      return true;
    }
    return on_unusual_receive(completion);
  }
  [[nodiscard]] bool on_unusual_receive(const ibv_wc& completion);
  void on_sent(const ibv_wc& completion);
  void fail(os::Error error, bool vague = false);
  void fail(const ibv_wc& completion);
  void halt_if_failed();
  // These return how much they did.
  std::size_t deliver_early();
  std::size_t catch_up();
  std::size_t report();
  std::size_t offer_room();

  const std::shared_ptr<std::vector<Hub*>> polled_;
  Hub& hub_;
  const std::string name_;  // Of its own port.
  const std::uint8_t port_;
  const std::optional<topology::Gid> gid_;  // On RoCE.
  const bool iwarp_;
  Receiver receiver_;            // Empty if the hub has a shared queue.
  std::unique_ptr<Slab> trial_;  // Where the pattern lands.
  QueuePair queue_pair_;
  LinkDetails details_;
  memory::Registration flush_read_key_;
  // A 1-byte READ of the peer's pattern, which ends after all earlier requests are placed.
  link::Transfer flush_read_;

  // The engine's alone.
  SendQueue sends_;
  std::optional<std::uint32_t> offered_at_;  // How much was staged when it was last offered room.
  os::Deadline stop_by_;
  bool halted_ = false;
  bool runaway_ = false;  // The device refused to halt the queue pair.
  bool evicted_ = false;  // `fence` has destroyed the queue pair.
  bool needs_buffer_ = false;
  bool unconfirmed_ = false;  // No completion that is to come will prove that everything arrived.
  bool awaits_arrival_ = false;
  bool awaits_placement_ = false;  // `placed` has posted a flush READ.

  // Behind the turnstile.
  link::Sink* sink_ = nullptr;
  Phase phase_ = Phase::kNew;
  CompletionStore::List early_;    // Frames that came before the start.
  CompletionStore::List backlog_;  // Read from the completion queue, and not yet looked at.
  std::optional<std::size_t> enlisted_at_;
  std::optional<os::Error> error_;
  bool error_is_vague_ = false;
  bool reportable_ = false;  // It was halted before the completion queue was last emptied.
  bool tried_ = false;
  bool last_wqe_reached_ = false;  // The halted QP takes nothing more from the SRQ.
};

}  // namespace adverb::verbs
