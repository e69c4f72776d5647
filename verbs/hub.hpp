#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>
//
#include <boost/intrusive/list.hpp>
#include <boost/unordered/unordered_flat_map.hpp>

#include "os/poller.hpp"
#include "verbs/receiver.hpp"
#include "verbs/send_queue.hpp"
#include "verbs/turnstile.hpp"

namespace adverb::verbs {

class Link;

/// A link's place in the line for room to send.
using Waiter =
    boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

/// What the links of one engine on one device share: a completion queue, a receive queue and pools.
///
/// The engine may be busy for hours, so the control thread reads the completion queue itself when
/// it tries a link or destroys one, and leaves the rest in a backlog. The turnstile guards that
/// queue and all that a poll touches. Sending does not pass it: that state is the engine's alone.
class Hub final : public FaultObserver {
 public:
  /// Throws an os::Error.
  Hub(std::shared_ptr<Device> device, std::shared_ptr<os::Poller> poller, const Sizes& sizes);
  Hub(const Hub&) = delete;
  Hub& operator=(const Hub&) = delete;
  ~Hub();

  /// As link::Transport's.
  std::size_t poll();
  [[nodiscard]] bool arm();

  /// For the control thread: whether it takes another link, and whether nothing refers to it.
  [[nodiscard]] bool has_vacancy();
  [[nodiscard]] bool unused();

  [[nodiscard]] const std::shared_ptr<Device>& device() const noexcept { return device_; }
  /// Constant bytes that peers read, to try a link and to learn that their frames have arrived.
  [[nodiscard]] const Slab& pattern() const noexcept { return pattern_; }

 private:
  friend class Link;

  void on_fault(const Fault& fault) override;
  // Where receipts land. Nothing reads it.
  [[nodiscard]] Buffer& scrap() noexcept { return send_buffers_.buffers().back(); }

  // For the control thread, under `membership_`. They pass the turnstile.
  [[nodiscard]] ibv_srq* provide_floor();
  void attach(Link& link);
  void detach(Link& link);

  // Makes the next poll look beyond the completion queue, and wakes the engine.
  void alert();

  // The caller of all these has passed the turnstile.
  void enlist(Link& link);
  void evict(Link& link);
  void discard_completions(Link& link);
  void forget(Link& link);
  void begin_polling(std::vector<Hub*>& polled);
  [[nodiscard]] std::vector<ibv_wc> take_completions(const Link& link);
  std::size_t read_batch();
  void read_backlog();
  void dispatch(const ibv_wc& completion);
  void recycle(Link& link, Buffer& buffer);
  void post_receives();
  std::size_t attend();
  std::size_t offer_room();
  void fail(const os::Error& error);

  const std::shared_ptr<Device> device_;
  const std::shared_ptr<os::Poller> poller_;
  const Sizes sizes_;
  Slab pattern_;
  Slab send_buffers_;
  os::Doorbell doorbell_;
  os::Handle<ibv_comp_channel> channel_;
  os::Handle<ibv_cq> cq_;

  SendPool pool_;
  boost::intrusive::list<Waiter, boost::intrusive::constant_time_size<false>> waiters_;

  // Held while the control thread makes or destroys a queue pair, so that a number names one link
  // at a time. `evict` does without: it frees the number and forgets it in one turn.
  std::mutex membership_;
  std::atomic<bool> alerted_ = false;
  std::atomic<bool> rung_ = false;

  Turnstile turnstile_;
  Receiver shared_;
  boost::unordered_flat_map<std::uint32_t, Link*> links_;
  Link* recent_ = nullptr;     // Whose completion came last.
  Link* recycling_ = nullptr;  // Without a shared queue, whose receives are not yet posted.
  std::vector<ibv_wc> backlog_;
  std::vector<Link*> enlisted_;  // Those that have started, failed or are stopping.
  SendPool inherited_;           // From destroyed links.
  bool polled_ = false;
  bool armed_ = false;
  bool failed_ = false;
};

}  // namespace adverb::verbs
