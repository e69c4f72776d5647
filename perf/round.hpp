#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "perf/buffers.hpp"
#include "perf/row.hpp"
#include "perf/session.hpp"
#include "perf/window.hpp"

namespace adverb::perf {

/// One side's part in measuring one size in one direction: its buffers, and the operations on them.
/// Buffers are named by message number, as in Layout::offset. Operations take the connections in
/// turn, so the peer's receives meet them in order.
class Round {
 public:
  /// `memory` is a part of `buffers`.
  Round(Session& session, const Options& options, const Buffers& buffers,
        std::span<std::byte> memory, std::uint64_t size);

  [[nodiscard]] Session& session() const { return session_; }
  [[nodiscard]] const Options& options() const { return options_; }
  [[nodiscard]] const Layout& layout() const { return layout_; }

  /// After how many operations a loop looks for an interrupt: a power of two.
  [[nodiscard]] std::uint64_t heed_every() const { return heed_mask_ + 1; }

  /// Under --check, gives `buffer` the pattern of message `number`.
  void fill(std::uint64_t buffer, std::uint64_t number) const {
    if (check_) {
      write_pattern(buffer, number);
    }
  }
  /// Under --check, fails unless `buffer` holds the peer's message `number`.
  void verify(std::uint64_t buffer, std::uint64_t number) const {
    if (check_) {
      verify_pattern(buffer, number);
    }
  }

  void send(Window& window, std::uint64_t buffer) {
    window.post(adv_send, next_peer(), kDataTag, data(buffer), layout_.size, nullptr);
  }
  /// For a message, a write's notification, or the end mark.
  void receive(Window& window, std::uint64_t buffer) {
    window.post(adv_recv, next_peer(), kDataTag, data(buffer), capacity_, nullptr);
  }
  /// From or to the buffer `remote` of the peer, whose key `trade_keys` has got.
  template <class Function>
  void transfer(Window& window, Function function, std::uint64_t buffer, std::uint64_t remote) {
    const adv_range range{data(buffer), layout_.size, layout_.offset(remote)};
    window.post(function, next_peer(), &key_, &range, 1U, &transfer_options_);
  }
  /// On the word at the start of the peer's buffer `remote`.
  template <class Function, class... Operands>
  void atomic(Window& window, Function function, std::uint64_t remote, Operands... operands) {
    window.post(function, next_peer(), &key_, layout_.offset(remote), operands..., nullptr);
  }

  /// Ends a phase of messages.
  void mark(Window& window) {
    window.post(adv_send, next_peer(), kDataTag, &kMark, mark_size(), nullptr);
  }

  /// Exposes the buffers until this is destroyed. Words for atomics start at zero.
  [[nodiscard]] RemoteKey expose(std::uint32_t rights);
  /// Waits until the peer is ready too, and gives it `mine`.
  void trade_keys(const RemoteKey& mine = {}) { key_ = session_.trade(mine); }

  /// Whether `result`, which follows `total` messages, is the peer's mark. It fails if it is
  /// neither that nor a message.
  [[nodiscard]] bool is_mark(const adv_result& result, std::uint64_t total) const {
    if ((total & heed_mask_) == 0) [[unlikely]] {
      session_.heed();
    }
    return result.size != arriving_size_ && confirm_mark(result);
  }
  /// Waits until the peer has had all `sent` messages so far. This side has had `received`.
  void settle(std::uint64_t sent, std::uint64_t received) const;
  /// Fails unless `result` has the length of a message.
  void expect_message(const adv_result& result) const {
    if (result.size != arriving_size_) [[unlikely]] {
      wrong_length(result);
    }
  }

 private:
  struct Lane {
    adv_endpoint* peer = nullptr;
    const Lane* next = nullptr;
  };

  static constexpr std::byte kMark{};

  [[nodiscard]] adv_endpoint* next_peer() { return std::exchange(lane_, lane_->next)->peer; }
  [[nodiscard]] std::byte* data(std::uint64_t buffer) const {
    return memory_.data() + layout_.offset(buffer);
  }
  // The mark has the messages' tag and another length: it keeps their order, and receives need
  // no mask, which would take them off the library's fast path.
  [[nodiscard]] std::uint64_t mark_size() const { return arriving_size_ == 0 ? 1 : 0; }
  [[nodiscard]] bool confirm_mark(const adv_result& result) const;
  [[noreturn]] void wrong_length(const adv_result& result) const;
  void write_pattern(std::uint64_t buffer, std::uint64_t number) const;
  void verify_pattern(std::uint64_t buffer, std::uint64_t number) const;

  Session& session_;
  const Options& options_;
  Layout layout_;
  std::span<std::byte> memory_;
  const Gpu* gpu_;
  mutable std::vector<std::byte> host_copy_;  ///< Of one message on the GPU, under --check.
  std::vector<Lane> lanes_;                   ///< A ring.
  const Lane* lane_;
  std::uint64_t heed_mask_;
  bool check_;
  std::uint64_t arriving_size_;
  std::uint64_t capacity_;
  adv_options transfer_options_ = ADV_INIT(adv_options);
  Exposure exposure_;
  RemoteKey key_{};
};

/// The families of tests. The client's function measures; the server's answers it.
[[nodiscard]] Row measure_ping_pong(Round& round);
void serve_ping_pong(Round& round);
[[nodiscard]] Row measure_stream(Round& round);
void serve_stream(Round& round);
[[nodiscard]] Row measure_one_sided(Round& round);
void serve_one_sided(Round& round);

/// For -b, both sides call these. Each measures `mine`, and answers the peer in `theirs`.
[[nodiscard]] Row measure_stream_both_ways(Round& mine, Round& theirs);
[[nodiscard]] Row measure_one_sided_both_ways(Round& mine, Round& theirs);

}  // namespace adverb::perf
