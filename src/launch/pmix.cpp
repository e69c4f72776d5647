#include "launch/pmix.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <condition_variable>
#include <cstdlib>
#include <limits>
#include <mutex>
#include <optional>

#include "launch/environment.hpp"
#include "os/error.hpp"
#include "os/thread.hpp"

namespace adverb::launch {
namespace {

struct FreeValue {
  void operator()(pmix::Value* value) const noexcept {
    // NOLINTBEGIN(cppcoreguidelines-no-malloc): libpmix has allocated them.
    if (value->type == pmix::kString) {
      std::free(value->string);
    }
    std::free(value);
    // NOLINTEND(cppcoreguidelines-no-malloc)
  }
};

pmix::Info make_info(std::string_view key, std::uint16_t type) {
  pmix::Info info;
  std::ranges::copy(key, info.key.begin());
  info.value.type = type;
  return info;
}

class Pmix final : public Exchange {
 public:
  explicit Pmix(const pmix::Functions& functions) : api_(functions) {
    // The library's threads inherit this one's mask, and so take none of the program's signals.
    pmix::Status status = pmix::kSuccess;
    os::start_thread("adverb-pmix", [&] { status = api_.init(&job_, nullptr, 0); }).join();
    if (status != pmix::kSuccess) {
      throw os::Error(ADV_ERR_UNREACHABLE,
                      fmt::format("PMIX_RANK is set, but libpmix cannot reach the launcher ({}). "
                                  "Use the launcher's own libpmix, or unset PMIX_RANK if this "
                                  "process is not one of its ranks.",
                                  api_.error_string(status)));
    }
    job_.rank = pmix::kEveryRank;
    collect_.value.flag = true;
  }

  std::vector<std::string> gather(const std::string& key, const std::string& value,
                                  os::Deadline deadline) override {
    const std::uint32_t size =
        get(pmix::kEveryRank, pmix::kJobSize, pmix::kUint32, deadline)->uint32;
    if (size == 0 || size > kMostRanks) {
      throw os::Error(ADV_ERR_PROTOCOL, fmt::format("PMIx gives the job {} ranks.", size));
    }
    std::string text = value;
    pmix::Value own{.type = pmix::kString};
    own.string = text.data();
    check(api_.put(pmix::kGlobalScope, key.c_str(), &own), "take this rank's address");
    check(api_.commit(), "publish this rank's address");
    fence(size, deadline);
    std::vector<std::string> values(size);
    for (std::uint32_t rank = 0; rank < size; ++rank) {
      values[rank] = get(rank, key.c_str(), pmix::kString, deadline)->string;
    }
    return values;
  }

  void finalize() noexcept override { api_.finalize(nullptr, 0); }

 private:
  void check(pmix::Status status, std::string_view action) const {
    if (status != pmix::kSuccess) {
      throw os::Error(status == pmix::kTimedOut ? ADV_ERR_STALLED : ADV_ERR_UNREACHABLE,
                      fmt::format("PMIx cannot {} ({}). Check that every rank joins, and look for "
                                  "one that has failed in the launcher's output.",
                                  action, api_.error_string(status)));
    }
  }

  // Servers need not honour a time-out of the blocking call.
  void fence(std::uint32_t size, os::Deadline deadline) {
    const auto on_end = [](pmix::Status status, void* data) {
      auto& self = *static_cast<Pmix*>(data);
      const std::scoped_lock lock(self.mutex_);
      self.fenced_ = status;
      self.changed_.notify_all();
    };
    const pmix::Status started = api_.fence_nb(&job_, 1, &collect_, 1, on_end, this);
    if (started == pmix::kDoneAtOnce) {
      return;
    }
    check(started, "wait for the other ranks");
    std::unique_lock lock(mutex_);
    changed_.wait_until(lock, deadline, [&] { return fenced_.has_value(); });
    const pmix::Status status = std::exchange(fenced_, std::nullopt).value_or(pmix::kTimedOut);
    if (status == pmix::kTimedOut) {
      throw os::Error(ADV_ERR_STALLED,
                      fmt::format("not all {} ranks have come within the time-out, and PMIx does "
                                  "not say which. {}",
                                  size, kCheckEveryRank));
    }
    check(status, "wait for the other ranks");
  }

  std::unique_ptr<pmix::Value, FreeValue> get(std::uint32_t rank, const char* key,
                                              std::uint16_t type, os::Deadline deadline) const {
    pmix::Info timeout = make_info(pmix::kTimeout, pmix::kInt);
    timeout.value.integer = static_cast<int>(std::clamp<std::int64_t>(
        std::chrono::ceil<std::chrono::seconds>(deadline - os::Clock::now()).count(), 1,
        std::numeric_limits<int>::max()));
    const pmix::Process owner{job_.job, rank};
    pmix::Value* found = nullptr;
    const std::string action = rank == pmix::kEveryRank
                                   ? "give the job's size"
                                   : fmt::format("give the address of rank {}", rank);
    check(api_.get(&owner, key, &timeout, 1, &found), action);
    std::unique_ptr<pmix::Value, FreeValue> value(found);
    if (!value || value->type != type || (type == pmix::kString && value->string == nullptr)) {
      throw os::Error(ADV_ERR_PROTOCOL, fmt::format("PMIx cannot {}: its type is wrong.", action));
    }
    return value;
  }

  pmix::Functions api_;
  pmix::Process job_;
  pmix::Info collect_ = make_info(pmix::kCollect, pmix::kBool);
  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<pmix::Status> fenced_;
};

}  // namespace

std::unique_ptr<Exchange> open_pmix(const pmix::Functions& functions) {
  return std::make_unique<Pmix>(functions);
}

}  // namespace adverb::launch
