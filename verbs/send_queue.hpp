#pragma once

#include <cstdint>
#include <vector>

#include "link/link.hpp"
#include "verbs/errors.hpp"
#include "verbs/sizes.hpp"
#include "verbs/slab.hpp"

namespace adverb::verbs {

class SendQueue;

/// What the links of a hub share for sending. Only the engine's thread uses it.
struct SendPool {
  [[nodiscard]] Buffer* take() {
    Buffer* const buffer = buffers.back();
    buffers.pop_back();
    return buffer;
  }

  std::vector<Buffer*> buffers;  ///< The free ones. The last is the warmest.
  /// Free entries of the completion queue. Each link may overdraw by one, that of its trial.
  std::int64_t slots = 0;
  SendQueue* rooms = nullptr;  ///< A stack of those that have reserved and not committed.
};

/// The requests of one queue pair, from staging to completion. A device frees a slot only when that
/// request or a later one has completed, so every one is counted until then.
///
/// On InfiniBand and RoCE the completion of a WRITE or an atomic says that the peer's NIC has it,
/// not that its data has crossed PCIe. A later flush READ on the same QP proves that.
///
/// On iWARP the completion of a send or write says only that the local TCP has the bytes, and siw
/// gives it even before that of an earlier read. There, only a read's completion ends transfers.
class SendQueue {
 public:
  SendQueue(SendPool& pool, const Sizes& sizes, std::uint32_t max_inline, bool iwarp);

  /// A link takes less than is left, so stalled peers leave something for the others. On iWARP
  /// it always leaves a slot for a flush READ.
  [[nodiscard]] bool has_room(bool with_buffer, bool with_flush_read = false) const {
    const std::uint32_t used =
        staged_ - retired_ + (room_ != nullptr ? 1 : 0) + (iwarp_ || with_flush_read ? 1 : 0);
    return used <= mask_ && used < pool_.slots &&
           (!with_buffer || 2 * std::size_t{buffers_held_} < pool_.buffers.size());
  }
  [[nodiscard]] bool is_full() const { return staged_ - retired_ > mask_; }
  [[nodiscard]] bool needs_buffer(const link::Transfer& transfer) const {
    return transfer.registration == nullptr &&
           (transfer.kind != link::Transfer::Kind::kWrite || transfer.size > max_inline_);
  }

  /// Room for a frame, or null. It is held until `commit` or `cancel`.
  [[nodiscard]] std::byte* reserve() {
    if (room_ == nullptr) {
      if (!has_room(true)) {
        return nullptr;
      }
      --pool_.slots;
      next_room_ = std::exchange(pool_.rooms, this);
      ++buffers_held_;
      room_ = pool_.take();
    }
    return room_->data();
  }
  void commit(std::size_t bytes) {
    Slot& slot = stage(IBV_WR_SEND, bytes <= max_inline_);
    leave_rooms();
    slot.buffer = std::exchange(room_, nullptr);
    slot.piece = slot.buffer->piece;
    slot.piece.length = static_cast<std::uint32_t>(bytes);
  }
  void cancel() {
    if (room_ != nullptr) {
      ++pool_.slots;
      leave_rooms();
      release(room_);
    }
  }

  /// Posts a frame inline, with nothing staged. There was room after the last post. Returns 0, or
  /// an errno value.
  [[nodiscard]] int post_inline(ibv_qp* qp, const std::byte* frame, std::size_t bytes) {
    Slot& slot = stage(IBV_WR_SEND, true);
    slot.piece.addr = reinterpret_cast<std::uintptr_t>(frame);
    slot.piece.length = static_cast<std::uint32_t>(bytes);
    if (--pool_.slots < scarce_slots_) [[unlikely]] {
      signal(slot);
    }
    ibv_send_wr* const next = std::exchange(slot.request.next, nullptr);
    ibv_send_wr* rejected;  // NOLINT(cppcoreguidelines-init-variables): it is only written.
    const int result = ibv_post_send(qp, &slot.request, &rejected);
    slot.request.next = next;
    if (result != 0) [[unlikely]] {
      return errno_of(result);
    }
    ++posted_;
    return 0;
  }
  [[nodiscard]] std::uint32_t max_inline() const { return max_inline_; }

  /// There must be room for these three.
  void add(const link::Transfer& transfer);
  /// `read` is of strictly ordered memory at the peer. The sink hears nothing of it.
  void add_flush_read(const link::Transfer& read);
  /// Adds a transfer and a flush READ, and the transfer ends with that READ.
  void add_until_placed(const link::Transfer& transfer, const link::Transfer& read);

  /// On iWARP, whether a flush READ must be added before the next `post`. It has its room.
  [[nodiscard]] bool owes_flush_read() const { return owes_flush_read_; }
  /// True if a WRITE or an atomic has completed, and no later flush READ has.
  [[nodiscard]] bool has_unplaced() const { return unplaced_; }

  /// Posts what is staged, with one doorbell. Returns 0, or an errno value.
  [[nodiscard]] int post(ibv_qp* qp);
  /// Forgets what is staged.
  void discard();
  /// Retires a request and those before it, and tells `sink`, if there is one, of their transfers.
  void complete(const ibv_wc& completion, link::Sink* sink);
  /// Gives all that it holds to `heir`. The queue pair and its completions must be gone.
  void abandon(SendPool& heir);

  /// Rises with each request.
  [[nodiscard]] std::uint32_t staged() const { return staged_; }
  [[nodiscard]] bool has_staged() const { return staged_ != posted_; }
  [[nodiscard]] bool has_posted() const { return posted_ != retired_; }
  [[nodiscard]] bool has_transfers() const { return transfers_ != 0; }
  /// True if the last posted WQE is unsignalled, so no CQE will free its slot.
  [[nodiscard]] bool ends_unsignalled() const { return unsignalled_ != 0; }

 private:
  // What the sink hears of a request.
  enum class Report : std::uint8_t { kNothing, kRefusal, kAll };

  struct Slot {
    ibv_send_wr request{};
    ibv_sge piece{};
    Buffer* buffer = nullptr;
    std::byte* copy_to = nullptr;  // Where a transfer's result belongs, if it lands in `buffer`.
    void* cookie = nullptr;
    Report report = Report::kNothing;
    bool flush_read = false;
  };

  [[nodiscard]] Slot& at(std::uint32_t count) { return slots_[count & mask_]; }

  Slot& stage(ibv_wr_opcode opcode, bool inlined) {
    Slot& slot = at(staged_++);
    slot.request.opcode = opcode;
    slot.request.send_flags = inlined ? IBV_SEND_INLINE : 0;
    awaited_ |= !inlined;
    if (++unsignalled_ == signal_every_) {
      signal(slot);
    }
    return slot;
  }
  void signal(Slot& slot) {
    slot.request.send_flags |= IBV_SEND_SIGNALED;
    unsignalled_ = 0;
    awaited_ = false;
  }
  void leave_rooms() {
    SendQueue** entry = &pool_.rooms;
    while (*entry != this) [[unlikely]] {
      entry = &(*entry)->next_room_;
    }
    *entry = next_room_;
  }
  void release(Buffer*& buffer) {
    pool_.buffers.push_back(std::exchange(buffer, nullptr));
    --buffers_held_;
  }
  void owe_flush_read(bool owes) {
    pool_.slots += std::exchange(owes_flush_read_, owes) ? 1 : 0;
    pool_.slots -= owes ? 1 : 0;
  }
  Slot& stage_transfer(const link::Transfer& transfer, Report report);
  void retire(std::uint32_t count, ibv_wc_status status, link::Sink* sink);
  void free_slot(Slot& slot);

  SendPool& pool_;
  std::vector<Slot> slots_;  // A ring, whose requests stay chained.
  const std::uint32_t mask_;
  const std::uint32_t max_inline_;
  const std::uint32_t signal_every_;
  const std::int64_t scarce_slots_;
  const bool iwarp_;

  Buffer* room_ = nullptr;
  SendQueue* next_room_ = nullptr;
  // retired_ <= posted_ <= staged_, but for wrapping.
  std::uint32_t retired_ = 0;
  std::uint32_t posted_ = 0;
  std::uint32_t staged_ = 0;
  std::uint32_t unsignalled_ = 0;
  std::uint32_t buffers_held_ = 0;
  std::uint32_t transfers_ = 0;
  std::uint32_t flush_reads_ = 0;
  std::uint32_t sent_ = 0;  // On iWARP, how many of the oldest requests the local TCP has taken.
  bool owes_flush_read_ = false;
  bool unplaced_ = false;
  bool awaited_ = false;  // A request since the last signal holds a buffer or is a transfer.
};

}  // namespace adverb::verbs
