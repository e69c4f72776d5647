#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "perf/buffers.hpp"
#include "perf/row.hpp"
#include "perf/session.hpp"
#include "perf/window.hpp"

namespace adverb::perf {

/// One side's part in measuring one size: its buffers, and the operations on them. Buffers are
/// named by message number, as in Layout::offset.
class Round {
 public:
  Round(Session& session, const Options& options, const Buffers& buffers, std::uint64_t size);

  [[nodiscard]] Session& session() const { return session_; }
  [[nodiscard]] const Options& options() const { return options_; }
  [[nodiscard]] const Layout& layout() const { return layout_; }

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

  void send(Window& window, std::uint64_t buffer) const {
    window.post(adv_send, peer_, kDataTag, data(buffer), layout_.size, nullptr);
  }
  /// For a message, a write's notification, or the end mark.
  void receive(Window& window, std::uint64_t buffer) const {
    window.post(adv_recv, peer_, kDataTag, data(buffer), capacity_, nullptr);
  }
  /// From or to the buffer `remote` of the peer, whose key `trade_keys` has got.
  template <class Function>
  void transfer(Window& window, Function function, std::uint64_t buffer,
                std::uint64_t remote) const {
    const adv_range range{data(buffer), layout_.size, layout_.offset(remote)};
    window.post(function, peer_, &key_, &range, 1U, &transfer_options_);
  }
  /// On the word at the start of the peer's buffer `remote`.
  template <class Function, class... Operands>
  void atomic(Window& window, Function function, std::uint64_t remote, Operands... operands) const {
    window.post(function, peer_, &key_, layout_.offset(remote), operands..., nullptr);
  }

  /// Waits until the peer is ready too. Each side exposes its buffers if it has `rights`.
  void trade_keys(std::uint32_t rights);

  /// Marks the end of a phase, and waits until the server has had all `total` messages so far.
  void end_phase(std::uint64_t total) const;
  /// If `result` is the client's mark, answers it with the `total` of messages so far.
  [[nodiscard]] bool phase_ended(const adv_result& result, std::uint64_t total) const {
    return result.size != arriving_size_ && answer_mark(result, total);
  }
  /// Fails unless `result` has the length of a message.
  void expect_message(const adv_result& result) const {
    if (result.size != arriving_size_) [[unlikely]] {
      wrong_length(result);
    }
  }

 private:
  [[nodiscard]] std::byte* data(std::uint64_t buffer) const {
    return memory_.data() + layout_.offset(buffer);
  }
  // The mark has the messages' tag and another length: it keeps their order, and receives need
  // no mask, which would take them off the library's fast path.
  [[nodiscard]] std::uint64_t mark_size() const { return arriving_size_ == 0 ? 1 : 0; }
  [[nodiscard]] bool answer_mark(const adv_result& result, std::uint64_t total) const;
  [[noreturn]] void wrong_length(const adv_result& result) const;
  void write_pattern(std::uint64_t buffer, std::uint64_t number) const;
  void verify_pattern(std::uint64_t buffer, std::uint64_t number) const;

  Session& session_;
  const Options& options_;
  Layout layout_;
  std::span<std::byte> memory_;
  const Gpu* gpu_;
  mutable std::vector<std::byte> host_copy_;  ///< Of one message on the GPU, under --check.
  adv_endpoint* peer_;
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

}  // namespace adverb::perf
