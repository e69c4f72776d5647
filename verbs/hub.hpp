#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>
//
#include <boost/intrusive/list.hpp>
#include <boost/unordered/unordered_flat_map.hpp>

#include "os/poller.hpp"
#include "verbs/completion_store.hpp"
#include "verbs/devices.hpp"
#include "verbs/reaper.hpp"
#include "verbs/receiver.hpp"
#include "verbs/send_queue.hpp"
#include "verbs/turnstile.hpp"

namespace adverb::verbs {

class Link;

/// A link's place in the line for room to send.
using Waiter =
    boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

/// What one engine's links of one role on one device share: a completion queue, a receive queue and
/// pools.
///
/// The engine may be busy for hours, so the control thread reads the completion queue itself when
/// it tries a link or destroys one, and leaves the rest in the links' backlogs. The turnstile
/// guards that queue and all that a poll touches. Sending does not pass it: that state is the
/// engine's alone.
class Hub final : public FaultObserver, public std::enable_shared_from_this<Hub> {
 public:
  /// Throws an os::Error.
  Hub(std::shared_ptr<Devices> devices, std::shared_ptr<Device> device,
      std::shared_ptr<os::Poller> poller, const Sizes& sizes);
  Hub(const Hub&) = delete;
  Hub& operator=(const Hub&) = delete;
  ~Hub();

  /// As link::Transport's.
  std::size_t poll() { return idle() ? 0 : serve(); }
  [[nodiscard]] bool arm();

  /// For the control thread: whether it takes another link, and whether it is not worth keeping.
  [[nodiscard]] bool has_vacancy();
  [[nodiscard]] bool unused();
  [[nodiscard]] bool failed();
  /// Destroying it now would block.
  [[nodiscard]] bool reaping() { return reaper_.busy(); }

  [[nodiscard]] Role role() const noexcept { return sizes_.role; }
  [[nodiscard]] const std::shared_ptr<Device>& device() const noexcept { return device_; }
  /// Constant bytes that peers read, to try a link and to learn that their frames have arrived.
  [[nodiscard]] const Slab& pattern() const noexcept { return pattern_; }

 private:
  friend class Link;

  using Line = boost::intrusive::list<Waiter, boost::intrusive::constant_time_size<false>>;

  // Rails receive nothing, so with no request outstanding no completion can come.
  [[nodiscard]] bool idle() const noexcept {
    return sizes_.role == Role::kRail && pool_.slots == sizes_.send_slots && !sweeping_ &&
           !alerted_.load(std::memory_order_relaxed);
  }
  std::size_t serve();
  void on_fault(const Fault& fault) override;
  // Target of the 1-byte READ that proves earlier WRITEs were placed. Nothing reads it.
  [[nodiscard]] Buffer& scrap() noexcept { return send_buffers_.buffers().back(); }

  // For the control thread, under `membership_`. They pass the turnstile.
  [[nodiscard]] ibv_srq* provide_floor();
  void attach(Link& link);
  void detach(Link& link);
  void await_last_wqe(Link& link);
  void destroy_queue_pair(Link& link);
  // These take `membership_` themselves. The second is the engine's, for a halted link.
  void evict_condemned();
  void evict_now(Link& link);

  // Makes the next poll look beyond the completion queue, and wakes the engine.
  void alert();

  // The caller of all these has passed the turnstile.
  void enlist(Link& link);
  void add_to_list(Link& link);
  void delist(Link& link);
  [[nodiscard]] bool condemn(Link& link);
  void discard_completions(Link& link);
  void forget(Link& link);
  void begin_polling(std::vector<Hub*>& polled);
  void end_polling();
  [[nodiscard]] CompletionStore::List take_completions(Link& link);
  std::size_t serve_fully();
  std::size_t take_batch(const ibv_wc* batch, int count);
  std::size_t follow_up(std::size_t events);
  void read_backlog();
  [[nodiscard]] Link* admit(const ibv_wc& completion);
  void dispatch(Link& link, const ibv_wc& completion);
  void recycle(Link& link, Buffer& buffer);
  void post_receives();
  std::size_t attend();
  std::size_t offer_room();
  void fail(const os::Error& error);

  const std::shared_ptr<Devices> devices_;
  const std::shared_ptr<Device> device_;
  const std::shared_ptr<os::Poller> poller_;
  const Sizes sizes_;
  const void* const identity_;  // Of its pool. Unlike an address, no later hub gets it.
  Slab pattern_;
  Slab send_buffers_;
  os::Doorbell doorbell_;
  os::Handle<ibv_comp_channel> channel_;
  os::Handle<ibv_cq> cq_;

  SendPool pool_;
  // One line of the links that were denied room, in three parts: those that this sweep has offered
  // room, those that it will, and those that came since it began.
  Line swept_;
  Line unswept_;
  Line waiters_;
  bool contended_ = false;  // The line may not be empty.
  bool sweep_due_ = false;
  bool sweeping_ = false;  // A sweep is due or under way.

  // Held while the control thread makes or destroys a queue pair, so that a number names one link
  // at a time.
  std::mutex membership_;
  std::atomic<bool> alerted_ = false;
  std::atomic<bool> rung_ = false;

  Turnstile turnstile_;
  CompletionStore store_;
  Receiver shared_;
  boost::unordered_flat_map<std::uint32_t, Link*> links_;
  Link* recent_ = nullptr;     // Whose completion came last.
  Link* recycling_ = nullptr;  // Without a shared queue, whose receives are not yet posted.
  // These three have capacity for all members, so that neither failing nor ending allocates.
  std::vector<Link*> enlisted_;  // Those that have started, failed, a backlog, or are stopping.
  std::vector<Link*> attended_;
  std::vector<Link*> condemned_;
  SendPool inherited_;                   // From destroyed links.
  std::size_t members_ = 0;              // Links, with or without a queue pair.
  std::size_t running_ = 0;              // Links that have started and not stopped.
  std::vector<Hub*>* polled_ = nullptr;  // The engine's list, while it is on it.
  bool has_served_ = false;
  bool armed_ = false;
  bool failed_ = false;

  Reaper reaper_;  // Last, so that it ends before the queues that its queue pairs use.
};

}  // namespace adverb::verbs
