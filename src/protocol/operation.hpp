#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "os/error.hpp"
#include "protocol/keyed_queues.hpp"
#include "protocol/list.hpp"
#include "protocol/payload.hpp"
#include "protocol/wire.hpp"

namespace adverb::protocol {

class Session;  // NOLINT(cppcoreguidelines-virtual-class-destructor): it is final.

/// One failure often ends many operations.
using SharedError = std::shared_ptr<const os::Error>;

/// These never throw: without memory, the error says that.
[[nodiscard]] SharedError make_error(adv_status code, std::string_view subject,
                                     std::string_view cause) noexcept;
[[nodiscard]] SharedError cancelled_error() noexcept;
[[nodiscard]] SharedError out_of_memory_error() noexcept;

/// What a one-sided operation needs of its key.
struct Target {
  std::uint64_t id = 0;
  std::uint64_t address = 0;
  std::uint64_t operand = 0;  ///< For an atomic, whose offset is its one piece's `place`.
  std::uint64_t expected = 0;
  std::uint64_t notified_in = 0;  ///< The frame with a write's notification, once there is one.
  std::uint32_t remote_key = 0;
  std::uint32_t domain = 0;  ///< The peer's, in which `remote_key` is valid.
};

/// One thing that the user asked for. Its owner fills `kind`, `key`, `payload` and `session`, posts
/// it, and keeps it in place until it appears in Hub::ended or has `ended_plainly`.
struct Operation : Keyed {
  enum class Kind : std::uint8_t {
    kSend,
    kReceive,
    kProbe,
    kClaim,
    kWrite,
    kRead,
    kFetchAdd,
    kCompareSwap,
    kFlush,
    kClose,
    kForeign,  ///< The engine carries it out by itself.
  };
  enum class Stage : std::uint8_t {
    kWaiting,   ///< The peer knows nothing of it: it can be cancelled.
    kInFlight,  ///< The link or the peer may touch its buffer.
    kCopied,    ///< Its buffer is safe, but its last frame has not left.
    kEnded,
  };

  explicit Operation(Kind what) noexcept : kind(what) {}

  [[nodiscard]] adv_status status() const noexcept { return error ? error->code() : ADV_OK; }
  [[nodiscard]] bool is_atomic() const noexcept {
    return kind == Kind::kFetchAdd || kind == Kind::kCompareSwap;
  }
  /// Whether it must still wait for its `gate`. If the work behind that fails, it gets the error.
  [[nodiscard]] bool is_gated() noexcept { return gate && !try_gate(); }
  [[nodiscard]] bool try_gate() noexcept;
  /// Forgets the transfers of a link that has stopped, and what it has moved.
  void start_again(bool stays_queued = false) noexcept;
  /// Lets a short send go on from a copy of its data, so that its buffer is free at once. False for
  /// anything else, or if the peer or a GPU may still use the buffer, or if memory is short.
  [[nodiscard]] bool free_buffer() noexcept;

  Stage stage = Stage::kWaiting;
  std::uint8_t protocol = ADV_PROTOCOL_NONE;
  /// It is a send or a receive of one run of bytes, with one peer, on channel 0 and without a mask,
  /// whose owner looks at it by itself. Clearing this is always safe, and ending does.
  bool plain = false;
  /// It ended well as an eager message, and not in Hub::ended. Then posting another plain operation
  /// in it need only set the fields above, `kind`, `session`, `key.tag`, `payload`, `size` and
  /// `tag`.
  bool ended_plainly = false;
  Kind kind;
  bool foremost = false;   ///< A receive into one run on the host, and no older one has its key.
  bool framed = false;     ///< A send that goes in frames unless a card can read it.
  bool settled = false;    ///< Its outcome is known, whatever becomes of the link.
  bool notify = false;     ///< A write that ends with a message.
  bool offered = false;    ///< A send whose buffer the peer has been told to read by itself.
  bool orphan = false;     ///< Nobody will hear of its end, so only a flush tells of its loss.
  bool fill = false;       ///< A receive or a stream's read that must fill its buffer.
  bool returned = false;   ///< It is the `transfer` of a ReturnedMessage, and has no owner.
  bool withdrawn = false;  ///< A receive that is to end as soon as its buffer is filled.
  std::uint8_t rails = 0;  ///< If it is striped, a bit for each rail that it may use.
  /// What it waits for: a queue, transfers, answers, a frame's departure. At zero it ends.
  std::uint32_t holds = 0;
  std::uint8_t loans = 0;  ///< A send's: the peer's wish. A receive's: the forms that have failed.

  Hook queue_hook;  ///< In whichever queue moves it on next.
  Hook order_hook;  ///< Among its session's unfinished operations.
  Session* session = nullptr;
  Payload payload;
  memory::Region* region = nullptr;  ///< The user's hint.

  /// Its place among receives, or the id of its announcement or notification.
  std::uint64_t serial = 0;
  std::uint64_t arrival = 0;  ///< A receive's: the place of its message among all that arrived.
  std::uint64_t size = 0;     ///< The message's length.
  std::uint64_t tag = 0;      ///< The message's tag.
  std::uint64_t moved = 0;    ///< Bytes sent, asked for or received so far.
  std::uint64_t value = 0;    ///< A ticket, an atomic's old word, or the frame that a flush awaits.
  SharedError error;

  Extent attachable;                ///< Of a pulled send, what may go as attachments.
  std::vector<RemoteRange> ranges;  ///< Where a receive reads; the keys of a striped access.
  Target target;
  /// The program's work on a GPU, before which nothing may touch the payload.
  std::unique_ptr<memory::Fence> gate;
};

using Queue = List<Operation, &Operation::queue_hook>;
using Order = List<Operation, &Operation::order_hook>;

}  // namespace adverb::protocol
