#pragma once

#include <cstddef>
#include <cstdint>
#include <ranges>
#include <span>
#include <vector>

#include "engine/endpoint.hpp"

namespace adverb::engine {

/// Bytes without boundaries, as messages on a channel of their own.
///
/// A write is one message, or several if it is long. A read looks at the next message: if it fits,
/// it goes straight into the reader's buffer, and otherwise through a staging buffer. Back-pressure
/// is that of unmatched messages.
class Stream final : public adv_stream, private Agent, private Poster {
 public:
  Stream(Endpoint& endpoint, std::uint32_t number) noexcept;

  /// These take a kForeign request whose payload is set. `write` throws after a shutdown.
  void write(Request& request, bool more);
  void read(Request& request) noexcept;
  void shut_down(Request& request) noexcept;

  /// Shuts it down without a request, unless that has been done.
  void end_writing() noexcept;
  /// Nobody owns it any more. It deletes itself once it has nothing under way.
  void give_up() noexcept;

 private:
  using Parts = protocol::List<Request, &Request::part_hook>;

  void cancel(Request& request) noexcept override;
  void abandon(Request& request) noexcept override;
  void on_detached(Request& request) noexcept override;
  void withdraw(Request& read) override;
  void give_back(Request& read) override;
  void on_part_ended(Request& part) noexcept override;

  [[nodiscard]] Request& make_part(Request::Kind kind, Request* parent);
  void send_part(Request* parent, std::uint64_t tag, std::span<const std::byte> data, bool more);
  void on_sent(Request& part) noexcept;
  void credit(Request& part) noexcept;
  [[nodiscard]] std::ranges::subrange<Parts::iterator> parts_of(const Request& write) noexcept;
  void leave_parts(Request& write) noexcept;
  void cancel_write(Request& write) noexcept;
  void release(Request& write) noexcept;

  void serve_reads() noexcept;
  [[nodiscard]] bool ask_for_more(Request* read);
  void on_received(Request& part) noexcept;
  void end_read(Request& read) noexcept;
  void delete_if_finished() noexcept;
  void unread(Request& read);

  Endpoint& endpoint_;
  std::uint64_t channel_;
  Parts sending_;  // A write's parts lie side by side, and its `parent` is the first of them.
  bool writing_ = true;

  protocol::Queue reads_;
  Request* receiving_ = nullptr;  // The one probe or receive.
  std::vector<std::byte> staging_;
  std::span<const std::byte> staged_;  // What is unread of it.
  UndoableRequests undoable_;
  std::vector<std::byte> returned_;    // Bytes that undone reads have given back.
  std::span<const std::byte> unread_;  // What is left of those. They come before `staged_`.
  std::uint64_t position_ = 0;         // The bytes that ended reads have taken.
  bool at_end_ = false;
  protocol::SharedError read_error_;
  bool abandoned_ = false;
};

}  // namespace adverb::engine
