#pragma once

#include <concepts>
#include <memory>
#include <optional>
#include <string>

#include "link/link.hpp"
#include "os/mapping.hpp"
#include "shm/doorbell.hpp"
#include "shm/hub.hpp"
#include "shm/reads.hpp"
#include "shm/ring.hpp"

namespace adverb::shm {

/// What a handshake gathers for a link.
struct Parts {
  Process peer;
  os::Mapping own_lane;
  os::Mapping peer_lane;
  os::Mapping peer_summons;
  os::Descriptor own_doorbell;  ///< The peer rings it.
  Doorbell peer_doorbell;
};

/// The same-host link: a ring each way, and reads by cross-memory attach where that is allowed.
class Link final : public link::Link, private Hub::Member {
 public:
  /// Throws an os::Error.
  Link(std::shared_ptr<Hub> hub, Parts parts);

  /// For the handshake: the first frame each way holds a token. False if it is not `token`.
  void greet(std::uint64_t token);
  [[nodiscard]] bool take_greeting(std::uint64_t token);
  /// For the handshake: offers reads, or says why there are none.
  void choose_route(const std::string& obstacle);

  void start(link::Sink& sink) override;
  std::byte* reserve(std::size_t bytes) override;
  void commit(std::size_t bytes) override;
  bool post(const link::Transfer& transfer) override;
  [[nodiscard]] std::size_t chunk_bytes() const noexcept override { return reads_.longest_chunk(); }
  bool flush() override;
  bool pass(const os::Descriptor& item) override;
  os::Descriptor take_passed() override;
  bool peer_stays() override;
  void expect_frame() noexcept override { writer_.claim_line(); }
  adv_status send_short(std::uint64_t first, std::uint64_t second, std::uint64_t third,
                        const void* body, std::size_t size) noexcept override;
  /// The peer has the ring mapped.
  bool drained() override { return true; }
  void fence() noexcept override;
  bool stop() override;

 private:
  enum class State { kRunning, kFailing, kFailed, kStopping };

  std::size_t serve() override;
  void ask_for(Attention attention) override;
  bool has_work() override;
  [[nodiscard]] bool awaits_helper() const override {
    return state_ == State::kStopping || (state_ == State::kRunning && !fenced_ && !reads_.empty());
  }
  void on_rung() override;

  [[nodiscard]] bool peer_left() const {
    return peer_gone_ || peers_.stopped.load(std::memory_order_acquire) != 0;
  }
  /// Whether there may be more to do than deliver frames.
  [[nodiscard]] bool has_chores() const {
    return wanted_room_ != 0 || !reads_.empty() || helper_.has_work() || peer_left();
  }
  std::size_t deliver_frames();
  void give_notice();
  std::size_t do_chores();
  std::size_t advance_reads();
  std::size_t wind_down();
  std::byte* reserve_when_short(std::size_t bytes);
  [[nodiscard]] bool find_room(std::size_t bytes);
  [[nodiscard]] bool claims_released();
  void notify_peer();
  void ring_peer();
  void fail(adv_status code, const char* cause) noexcept;
  template <std::invocable Describe>
  void fail(adv_status code, Describe describe) noexcept;
  void fail_read(int number);

  std::shared_ptr<Hub> hub_;
  Parts parts_;
  Lane& own_;
  State state_ = State::kRunning;
  bool unannounced_ = false;  // The peer may be asleep over work that it should be woken for.
  bool post_denied_ = false;
  bool fenced_ = false;
  bool drains_doorbell_ = Doorbell::needs_draining(parts_.own_doorbell);
  std::size_t wanted_room_ = 0;
  RingWriter writer_{own_};
  Helper helper_{peers_, parts_.peer};
  Reads reads_{own_, parts_.peer};
  std::optional<os::Error> error_;
};

}  // namespace adverb::shm
