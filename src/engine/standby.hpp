#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>

namespace adverb::engine {

/// Keeps a threaded engine's own thread aside while callers that wait make its progress. Otherwise
/// every message would wake it, to compete with them for the lock and for a core.
class Standby {
 public:
  /// A caller makes progress for as long as this lives. Null stands for an engine without a thread.
  class Shift {
   public:
    explicit Shift(Standby* standby) noexcept : standby_(standby) {
      if (standby_ != nullptr) {
        standby_->begin();
      }
    }
    Shift(const Shift&) = delete;
    Shift& operator=(const Shift&) = delete;
    ~Shift() {
      if (standby_ != nullptr) {
        standby_->end(false);
      }
    }

    /// The thread takes over while `sleep` runs.
    template <class Sleep>
    void pause(Sleep sleep) const noexcept {
      if (standby_ != nullptr) {
        standby_->end(true);
      }
      sleep();
      if (standby_ != nullptr) {
        ++standby_->callers_;
      }
    }

   private:
    Standby* standby_;
  };

  /// For the thread, without the engine's lock. Returns when it is needed.
  void stand_by() noexcept;
  /// Ends the current or the next `stand_by`. Any thread.
  void recall() noexcept;

 private:
  void begin() noexcept;
  void end(bool sleeps) noexcept;

  std::atomic<unsigned> callers_{0};
  std::atomic<unsigned> shifts_{0};   // Since the thread last looked.
  std::atomic<bool> on_call_{false};  // Waits are rare, so the end of one recalls the thread.
  std::mutex mutex_;
  std::condition_variable recalled_;
  bool needed_ = false;
};

}  // namespace adverb::engine
