#include "bootstrap/pace.hpp"

#include <algorithm>

namespace adverb::bootstrap {
namespace {

using namespace std::chrono_literals;

// A link that fails sooner has hardly worked.
constexpr os::Duration kYoung = 1s;
constexpr unsigned kStrikes = 3;
// Twice the longest hold-down, so that holding down does not count as quiet.
constexpr os::Duration kQuiet = 60s;

os::Duration doubled(os::Duration first, unsigned times, os::Duration most) {
  return std::min(first * (1 << std::min(times, 16U)), most);
}

}  // namespace

void Pace::on_link(os::Deadline now, std::size_t candidate) {
  if (!failed_ && now - linked_at_ >= kYoung) {
    storm_ = 0;
  }
  linked_at_ = now;
  candidate_ = candidate;
  failed_ = false;
  attempts_ = 0;
}

os::Duration Pace::on_failure(os::Deadline now) {
  flaps_ = failed_at_ && now - *failed_at_ < kQuiet ? flaps_ + 1 : 0;
  failed_at_ = now;
  failed_ = true;
  attempts_ = 0;
  if (now - linked_at_ >= kYoung) {
    storm_ = 0;
    strikes_ = 0;
    return {};
  }
  strikes_ = suspect_ == candidate_ ? strikes_ + 1 : 1;
  suspect_ = candidate_;
  return doubled(5ms, storm_++, 500ms);
}

os::Duration Pace::on_failed_repair() { return doubled(20ms, attempts_++, 1s); }

os::Duration Pace::on_failed_probe() { return doubled(500ms, attempts_++, 8s); }

os::Duration Pace::hold_down() const { return doubled(500ms, flaps_, 30s); }

std::optional<std::size_t> Pace::shunned() const {
  return failed_ && attempts_ == 0 && strikes_ >= kStrikes ? std::optional(suspect_) : std::nullopt;
}

}  // namespace adverb::bootstrap
