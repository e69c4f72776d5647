#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bootstrap/address.hpp"
#include "bootstrap/service.hpp"
#include "bootstrap/task.hpp"
#include "bootstrap/wire.hpp"

namespace adverb::bootstrap {

/// The body of a hello or a welcome, which `get<Identity>` reads.
[[nodiscard]] link::Message introduce(const Profile& profile);

/// "no answer within 10 s", with the remedy.
[[nodiscard]] os::Error no_answer(const Profile& profile);

/// Waits for the next record. Throws an os::Error if it has not come by `deadline`.
[[nodiscard]] Awaitable<Record> next_record(Task& task, Wire& wire, const Profile& profile,
                                            os::Deadline deadline);

/// What both sides do once they know who the other is: prove the secret, and agree on a transport.
/// The dialler and the listener each add their half of `open_stream`.
class Handshake : public link::Conversation {
 public:
  /// Throws an os::Error. The handshake must outlive the result.
  [[nodiscard]] Awaitable<Established> agree();

  [[nodiscard]] const link::Meeting& meeting() const noexcept final { return meeting_; }
  [[nodiscard]] Awaitable<link::Message> exchange(link::Message mine) final;
  [[nodiscard]] Awaitable<bool> wait_readable(int fd, os::Duration timeout) final;

 protected:
  Handshake(Task& task, Wire wire, const Profile& profile, Identity peer, bool active,
            os::Deadline deadline);
  ~Handshake() = default;

  /// Sleeps once, as Task::wait does. Throws if the peer has given up or the time is over.
  [[nodiscard]] Awaitable<void> pause(int fd, os::Deadline until);

  Task& task_;
  const Profile& profile_;
  const os::SocketAddress remote_;

 private:
  /// A transport in the peer's list.
  struct Offer {
    std::string name;
    std::string why_not;  ///< Empty if the peer permits it.
  };
  /// How an attempt ended: with a link, or with the reasons of one side or both.
  struct Result {
    std::unique_ptr<link::Link> link;
    std::string mine;
    std::string theirs;
  };

  Awaitable<void> prove_as_dialler();
  /// Returns the dialler's first record after that.
  Awaitable<Record> prove_as_listener();
  [[noreturn]] void deny(std::string why);

  Awaitable<std::vector<Offer>> exchange_candidates();
  Awaitable<Result> attempt(link::Transport& transport);
  void file(Record record);
  void throw_if_refused();

  Wire wire_;
  std::uint64_t peer_id_;
  link::Meeting meeting_;

  // What the peer has sent in this attempt.
  std::optional<link::Message> step_;
  std::optional<Record> verdict_;
  bool told_of_refusal_ = false;
};

}  // namespace adverb::bootstrap
