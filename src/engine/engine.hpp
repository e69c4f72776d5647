#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "engine/connector.hpp"
#include "engine/context.hpp"
#include "engine/spare_requests.hpp"
#include "engine/standby.hpp"
#include "engine/starvation_watch.hpp"
#include "engine/uncounted.hpp"
#include "link/transport.hpp"
#include "memory/block_cache.hpp"
#include "os/poller.hpp"
#include "os/spinner.hpp"
#include "protocol/hub.hpp"

namespace adverb::engine {

/// What a higher layer keeps in an engine: the owner of its groups.
class Tenant {
 public:
  virtual ~Tenant() = default;
  /// Called with all mail, so also after Engine::attend_tenant_soon and attend_tenant_after.
  virtual void attend() noexcept = 0;
  /// The program has destroyed or released a group, which may be freed now.
  virtual void on_given_up(adv_group& group) noexcept = 0;
  /// Whether a send still waits for its connection. An engine that is destroyed waits for those.
  [[nodiscard]] virtual bool has_unsent() const noexcept = 0;
  /// The engine has begun to wait for those sends.
  virtual void hasten_sends() noexcept = 0;
  /// The engine is about to end every connection. Nothing may wait for anything else.
  virtual void close() noexcept = 0;
};

/// Drives transports and sessions, and tells the program what has ended.
///
/// Destroying the program's handle shuts an engine down; its memory goes with the last handle that
/// it made. engine.cpp has that life, engine_progress.cpp its work, engine_waiting.cpp its sleep.
class Engine final : public adv_engine {
 public:
  /// The right to call an engine, for as long as this lives: free unless it is threaded.
  class Access {
   public:
    /// Throws an os::Error in a forked child.
    explicit Access(Engine& engine)
        : engine_(engine), entered_(engine.unguarded_in_ != os::fork_generation) {
      if (entered_) [[unlikely]] {
        engine.enter();
      }
    }
    Access(const Access&) = delete;
    Access& operator=(const Access&) = delete;
    ~Access() {
      if (entered_ || engine_.pinned_) [[unlikely]] {
        engine_.end_call(entered_);
      }
    }

   private:
    Engine& engine_;
    bool entered_;
  };

  /// Keeps a request in existence while the caller runs callbacks, which may destroy it.
  class Watch {
   public:
    explicit Watch(Request& request) noexcept : request_(request) { ++request.watchers; }
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch() {
      if (--request_.watchers == 0 && request_.freed) [[unlikely]] {
        request_.engine->free(request_);
      }
    }

   private:
    Request& request_;
  };

  /// The program holds the result.
  [[nodiscard]] static Engine& create(std::shared_ptr<Context> context, bool threaded);

  // Without an Access, from any thread.

  /// Ends what the program's handle stands for, and frees it. A request is cancelled unless
  /// `detach`. Follows the rule of one caller at a time.
  static void destroy(Handle& handle, bool detach = false) noexcept;
  /// The same, detaching, but safe beside any other call: the engine does the work later.
  static void release(Handle& handle) noexcept;
  void wake() noexcept;
  [[nodiscard]] std::uint64_t id() const noexcept { return id_; }

  // The API's short cuts, which need no Access while the engine is `unguarded`.

  [[nodiscard]] bool unguarded() const noexcept { return unguarded_in_ == os::fork_generation; }
  [[nodiscard]] bool has_spare() const noexcept { return !spares_.empty(); }
  /// False if memory is short.
  [[nodiscard]] bool make_spare() noexcept;
  /// Gives the program a plain request, made from a spare.
  [[nodiscard]] Request& hand_out_plain(Request::Kind kind, protocol::Session& session) noexcept {
    Request& request = spares_.pop();
    request.kind = kind;
    request.stage = Request::Stage::kWaiting;
    request.protocol = ADV_PROTOCOL_NONE;
    request.plain = true;
    request.ended_plainly = false;
    session.bind(request);
    uncounted_.add();
    return request;
  }
  /// Destroys a request that has ended plainly, has no watcher, and whose endpoint has an owner.
  void take_back_plain(Request& request) noexcept {
    request.session->unbind();
    spares_.push(request);
    uncounted_.remove();
  }
  /// A round of progress need only `poll_alone`, and then `finish_round` if there are chores.
  [[nodiscard]] bool is_calm() const noexcept { return !hub_.chores && !mailbox_->has_mail(); }
  [[nodiscard]] bool poll_alone() noexcept {
    hub_.begin_round();
    return only_transport_->poll() != 0;
  }
  bool finish_round(bool worked) noexcept;

  // For the API.

  /// Gives the program a handle.
  void hand_out(Handle& handle) noexcept {
    handle.held = true;
    reference();
  }
  [[nodiscard]] Request& make_request(Request::Kind kind) {
    return *new (blocks_.allocate(sizeof(Request))) Request(*this, kind);
  }
  /// Frees a request that has ended or was never posted.
  void free(Request& request) noexcept;
  /// Describes an ended request. The first call that `may_give` gets its endpoint, if it has one.
  [[nodiscard]] adv_result result_of(Request& request, bool may_give) noexcept;
  void cancel(Request& request) noexcept;
  /// For a pending request whose end nobody will hear of, and whose buffer must become free. True
  /// if it is free, since a short send goes on from a copy. Otherwise the request is cancelled and
  /// ends soon, and if that loses a message or a write, the next flush or close fails.
  [[nodiscard]] bool abandon(Request& request) noexcept;
  /// See adv_request_undo. If it throws, the request keeps what it has.
  void undo(Request& request);
  /// For an undoable request that has ended while it was posted, and still counts as pending.
  void report_at_once(Request& request) noexcept;

  /// True if anything happened. These throw an os::Error inside a callback.
  bool progress() {
    if (!is_calm()) {
      return progress_fully();
    }
    const bool worked = poll_alone();
    return hub_.chores ? finish_round(worked) : worked;
  }
  /// As an event loop's own turn, which it follows by arming again.
  bool progress_for_program() {
    program_armed_ = program_armed_ && threaded_;
    return progress();
  }
  /// These return false if the time runs out first.
  bool wait_for(const Request& request, os::Duration timeout);
  bool wait_for_news(os::Duration timeout);
  [[nodiscard]] bool arm_for_program();
  [[nodiscard]] int descriptor() const noexcept;

  /// The oldest in the completion queue, or null. The caller frees it unless it is held.
  [[nodiscard]] Request* take_completion() noexcept;
  /// The endpoint with the oldest event, or null.
  [[nodiscard]] Endpoint* next_with_event() noexcept {
    return events_.empty() ? nullptr : &events_.front();
  }

  [[nodiscard]] adv_key expose(void* data, std::size_t size, std::uint32_t rights);
  void revoke(const adv_key& key);

  // For its parts.

  /// Throws `closed_error` once it is shutting down.
  void require_open() const;
  void forbid_in_callback(const char* what) const;
  [[nodiscard]] bool closed() const noexcept { return closed_; }
  [[nodiscard]] protocol::SharedError closed_error() const noexcept;
  /// Polls this transport from now on, and prefers the domains of its `link` for exposing memory.
  void use(const std::shared_ptr<link::Transport>& transport, const link::Link& link);
  void raise_event(Endpoint& endpoint) noexcept;
  /// Has Endpoint::tend called in this or the next progress, and then whenever it is due.
  void tend_soon(Endpoint& endpoint) noexcept;
  /// Does so now, for a call whose effect the peer should see even if no progress follows.
  void tend_endpoints(bool polled = false) noexcept;

  /// Until when an endpoint that is destroyed now may go on delivering what it has sent.
  [[nodiscard]] os::Deadline linger_ends() const noexcept;

  void attend_tenant_soon() noexcept { mailbox_->ring(); }
  /// Costs the data path nothing meanwhile: the control thread keeps the time.
  void attend_tenant_after(os::Duration delay);

  [[nodiscard]] std::unique_ptr<Tenant>& tenant() noexcept { return tenant_; }
  [[nodiscard]] Context& context() noexcept { return *context_; }
  [[nodiscard]] protocol::Hub& hub() noexcept { return hub_; }
  [[nodiscard]] Connector& connector() noexcept { return connector_; }
  [[nodiscard]] bool in_callback() const noexcept { return in_callback_; }

 private:
  // `references_` has one bit that says that nobody has begun to shut the engine down.
  static constexpr std::size_t kOpen = 1;
  static constexpr std::size_t kReference = 2;

  Engine(std::shared_ptr<Context> context, bool threaded);
  ~Engine();

  // engine.cpp
  void give_up(Handle& handle, bool detach) noexcept;
  void shut_down() noexcept;
  void reference() noexcept { references_.fetch_add(kReference, std::memory_order_relaxed); }
  void unreference(bool may_block = true) noexcept;
  template <class Work>
  void finish_later(Work work) noexcept;
  void await_uncounted() const noexcept;
  void free_spares(std::size_t kept) noexcept;

  // engine_progress.cpp
  bool progress_fully();
  bool advance() noexcept;
  bool do_chores(bool worked) noexcept;
  bool call_back(bool worked) noexcept;
  void read_mail() noexcept;
  void sort_ended() noexcept;
  bool run_callbacks() noexcept;
  void note_news() noexcept { hub_.news = unannounced_ = true; }
  [[nodiscard]] bool has_work() const noexcept;

  // engine_undoing.cpp
  static void give_back(Request& request);
  void finish_undoing(Request& request) noexcept;

  // engine_waiting.cpp
  void enter();
  void end_call(bool entered) noexcept;
  void leave() noexcept;
  void stay_armed() noexcept;
  template <class Done>
  bool wait_until(Done done, os::Duration timeout, bool with_callbacks);
  void await_end(const Request& request) noexcept;
  void await_undoing(Request& request) noexcept;
  void await_tenants_sends() noexcept;
  void await_links_stopped() noexcept;
  [[nodiscard]] bool take_news() noexcept;
  [[nodiscard]] bool arm() noexcept;
  void sleep(os::Deadline deadline) noexcept;
  void announce() noexcept;
  void run_thread() noexcept;

  const unsigned generation_ = os::fork_generation;
  // The one test that each call makes: in any other generation it is threaded, armed, closed
  // or forked.
  unsigned unguarded_in_;
  const bool threaded_;
  bool closed_ = false;
  bool in_callback_ = false;
  bool pinned_ = false;         // The current call has run callbacks, and holds a reference.
  bool unannounced_ = false;    // Waiting threads have not heard of the latest news.
  bool program_armed_ = false;  // The program may be asleep on the descriptor.
  bool wakeable_ = false;       // The current wait ends on `wake`.
  std::atomic<std::size_t> references_{kOpen};
  UncountedHandles uncounted_;
  std::atomic<bool> woken_{false};
  const std::uint64_t id_;

  std::shared_ptr<Context> context_;
  std::shared_ptr<os::Poller> poller_;
  std::shared_ptr<Mailbox> mailbox_;
  os::Alarm alarm_;
  os::Spinner spinner_;
  std::vector<std::shared_ptr<link::Transport>> transports_;
  link::Transport* only_transport_ = nullptr;  // Null unless there is exactly one.
  std::vector<std::weak_ptr<memory::Domain>> domains_;

  memory::BlockCache blocks_{sizeof(Request)};
  SpareRequests spares_;
  std::size_t spares_made_ = 0;  // And not freed. Some are handed out.
  protocol::Hub hub_;
  protocol::Queue callbacks_;
  protocol::Queue completions_;
  protocol::List<Endpoint, &Endpoint::event_hook> events_;
  protocol::List<Endpoint, &Endpoint::tending_hook> tending_;
  os::Deadline tending_due_ = os::kNever;
  os::Deadline shutdown_ends_ = os::kNever;
  StarvationWatch starvation_;
  Connector connector_;
  std::unique_ptr<Tenant> tenant_;

  // Threaded mode. Callbacks run with the mutex held, and may call in again.
  std::recursive_mutex mutex_;
  std::condition_variable_any changed_;
  std::unique_ptr<os::Doorbell> program_doorbell_;
  Standby standby_;
  bool thread_asleep_ = false;
  bool thread_stale_ = false;  // What the thread armed before it slept is no longer enough.
  bool thread_runs_ = false;
  std::thread thread_;
};

}  // namespace adverb::engine
