#pragma once

#include <map>
#include <memory>
#include <vector>

#include "link/conversation.hpp"
#include "verbs/attempt.hpp"
#include "verbs/devices.hpp"

namespace adverb::verbs {

/// Tries the ways to a peer side by side, and keeps the best that share no port. Those that are to
/// have several queue pairs then get the rest, as further rails.
///
/// Both sides must start, give up and choose the same attempts. So every decision follows from the
/// notes that they exchange, and what either side's clock says is part of those.
class Contest {
 public:
  /// The arguments must outlive it. `paths` are the `ways` as this side sees them.
  Contest(link::Conversation& conversation, const Devices& devices, const Survey& survey,
          const std::vector<topology::Pairing>& ways, const std::vector<Path>& paths);

  /// Returns the main link, with its rails. Throws an os::Error.
  [[nodiscard]] link::Awaitable<std::unique_ptr<Link>> run(const LinkMaker& make_link);

 private:
  using Indexes = std::vector<std::size_t>;  // Into the ways.

  [[nodiscard]] Indexes in_state(Attempt::State state) const;
  [[nodiscard]] Indexes untried() const;
  [[nodiscard]] Indexes passed() const;
  // `chosen`, and those `candidates` that can join them.
  [[nodiscard]] Indexes extend(Indexes chosen, const Indexes& candidates) const;
  // How many queue pairs they are to have, which is what the meeting's `least_rails` counts.
  [[nodiscard]] std::size_t width(const Indexes& chosen) const;
  [[nodiscard]] std::vector<Attempt*> pending();
  void start(std::size_t way, Role role);
  void start_extras();
  [[nodiscard]] bool retry_unresolved(const Indexes& best);
  [[nodiscard]] bool plan();
  [[nodiscard]] link::Awaitable<void> work(const LinkMaker& make_link);
  [[nodiscard]] link::Awaitable<void> compare_notes();
  [[nodiscard]] std::uint8_t read_clock() const;
  [[nodiscard]] os::Error refusal() const;
  [[nodiscard]] std::unique_ptr<Link> assemble();
  [[nodiscard]] std::string why_left_out(std::size_t port) const;

  link::Conversation& conversation_;
  const Devices& devices_;
  const Survey& survey_;
  const std::vector<topology::Pairing>& ways_;
  const std::vector<Path>& paths_;
  const std::size_t least_;
  std::map<std::size_t, Attempt> attempts_;
  std::multimap<std::size_t, Attempt> extras_;  // The further queue pairs of the ways that won.
  std::uint8_t clocks_ = 0;                     // What either clock said at the last exchange.
  bool closed_ = false;                         // No other way is tried.
  int resolve_retries_ = 0;

  os::Duration grace_;
  os::Duration stagger_;
  os::Deadline close_at_;
  os::Deadline end_at_;
  os::Deadline news_at_;
  os::Deadline compared_at_ = news_at_;
};

}  // namespace adverb::verbs
