#include "launch/job.hpp"

#include <fmt/core.h>

#include <condition_variable>
#include <cstdlib>
#include <mutex>

#include "launch/ancestors.hpp"
#include "launch/meeting.hpp"
#include "launch/pmi.hpp"
#include "launch/pmix.hpp"
#include "launch/pmix_library.hpp"

namespace adverb::launch {
namespace {

// What a process keeps between joins. It is never destroyed, and a forked child makes its own.
struct Membership {
  unsigned generation = os::fork_generation;
  std::uint64_t joins = 0;
  bool forked = false;  ///< An ancestor holds this rank's connection to the launcher.
  std::unique_ptr<Exchange> exchange;
  std::optional<os::Error> failure;  ///< Which has left the exchange out of step.

  std::mutex mutex;
  std::condition_variable turn_ended;
  bool busy = false;
};

Membership& membership() {
  static Membership* current = nullptr;
  const auto lock = os::hold_fork();
  if (current == nullptr) {
    current = new Membership;
  } else if (current->generation != os::fork_generation) {
    current =
        new Membership{.joins = current->joins, .forked = current->forked || current->exchange};
  }
  return *current;
}

// One join at a time.
class Turn {
 public:
  Turn(Membership& member, os::Deadline deadline) : member_(member) {
    std::unique_lock lock(member.mutex);
    if (!member.turn_ended.wait_until(lock, deadline, [&] { return !member.busy; })) {
      throw os::Error(ADV_ERR_STALLED,
                      fmt::format("another thread's join has not ended within the time-out. {}",
                                  kCheckEveryRank));
    }
    member.busy = true;
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    const std::scoped_lock lock(member_.mutex);
    member_.busy = false;
    member_.turn_ended.notify_all();
  }

 private:
  Membership& member_;
};

// A process that exits in the middle of a join has failed, and the launcher should think so.
void finalize_at_exit() noexcept try {
  Membership& member = membership();
  const std::scoped_lock lock(member.mutex);
  if (member.exchange && !member.busy && !member.failure) {
    member.failure.emplace(ADV_ERR_CLOSED, "the process is exiting.");
    member.exchange->finalize();
  }
} catch (const std::bad_alloc&) {
  // The launcher will take this process for crashed, which is better than an abort.
}

// Or changes the plan to one that needs none.
void open_exchange(Membership& member, Plan& plan, const os::Log& log) {
  if (member.forked) {
    throw os::Error(ADV_ERR_FORKED,
                    "this process was forked from one that has joined, and the launcher knows "
                    "only that one. Join in the parent alone, or use adv_group_create.");
  }
  if (plan.launcher == Launcher::kPmi) {
    member.exchange = open_pmi(plan);
  } else {
    pmix::Functions functions{};
    try {
      functions = pmix::load(!plan.by_srun);
    } catch (const os::Error& error) {
      const std::optional<Plan> other = detect_without_pmix(Variables::of_this_process());
      if (!other) {
        throw os::Error(error.code(), error.message() +
                                          " Under Open MPI you may instead name rank 0's host, "
                                          "with `mpirun -x MASTER_ADDR=HOST`.");
      }
      plan = *other;
      log.write(ADV_LOG_INFO, "joining without PMIx: " + error.message());
      return;
    }
    member.exchange = open_pmix(functions);
  }
  if (std::atexit(finalize_at_exit) != 0) {
    throw std::bad_alloc();
  }
}

bool needs_exchange(const Plan& plan) {
  return plan.launcher == Launcher::kPmi || plan.launcher == Launcher::kPmix;
}

Plan find_plan() {
  std::vector<Variables> ancestors;
  for (std::vector<std::string>& entries : read_of_ancestors("environ", '\0')) {
    ancestors.emplace_back(std::move(entries));
  }
  return detect(Variables::of_this_process(), ancestors);
}

Job find_job(const engine::Context& context, const std::string& address, os::Deadline deadline) {
  Plan plan = find_plan();
  if (plan.size == 1) {
    return {name_of(plan.launcher), {address}};
  }
  Membership& member = membership();
  const Turn turn(member, deadline);
  const std::string key = fmt::format("adverb1-{}", member.joins++);
  if (needs_exchange(plan) && !member.exchange) {
    open_exchange(member, plan, context.log());
  }
  if (!needs_exchange(plan)) {
    return {name_of(plan.launcher), meet_at_rank_zero(context, plan, key, address, deadline)};
  }
  if (member.failure) {
    throw os::Error(member.failure->code(),
                    "an earlier join has failed: " + member.failure->message());
  }
  // This failure stands if the exchange ends with any other exception than an os::Error.
  member.failure.emplace(ADV_ERR_NO_RESOURCES, "memory ran out.");
  try {
    Job job{name_of(plan.launcher), member.exchange->gather(key, address, deadline)};
    if (job.addresses.size() == 1 && !plan.objection_to_one.empty()) {
      throw os::Error(ADV_ERR_BAD_SETTING, plan.objection_to_one);
    }
    member.failure.reset();
    return job;
  } catch (const os::Error& error) {
    member.failure = error;
    throw;
  }
}

}  // namespace

Job meet(const engine::Context& context, const std::string& address, os::Duration timeout) {
  try {
    return find_job(context, address, os::deadline_after(timeout));
  } catch (const os::Error& error) {
    throw os::Error(error.code(), "cannot join the job: " + error.message());
  }
}

}  // namespace adverb::launch
