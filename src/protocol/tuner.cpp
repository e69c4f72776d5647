#include "protocol/tuner.hpp"

#include <algorithm>
#include <bit>
#include <functional>
#include <utility>

namespace adverb::protocol {
namespace {

// A trial may send a few hundred messages the slower way. From 2 MiB on that is likely to be its
// result, so it waits until it is a small part of the traffic.
constexpr std::size_t kUnlikelyOctave = 21;
constexpr std::uint32_t kFirstTrialAfter = 32;
constexpr std::uint32_t kShortestInterval = 4096;
constexpr std::uint32_t kLongestInterval = kShortestInterval << 6;
// The program may have gone on to other sizes, or its receives may never come.
constexpr std::uint32_t kPatience = 4096;
// A smaller gain could be noise.
constexpr double kMargin = 0.93;

}  // namespace

Tuner::Tuner(std::uint64_t least) noexcept : least_(least), threshold_(least) {
  for (std::size_t octave = 0; octave < kOctaves; ++octave) {
    schedules_[octave] = {octave < kUnlikelyOctave ? kFirstTrialAfter : kShortestInterval,
                          kShortestInterval};
  }
}

std::size_t Tuner::octave_of(std::uint64_t size) noexcept { return std::bit_width(size | 1) - 1; }

void Tuner::count(std::uint64_t size) noexcept {
  const std::size_t octave = octave_of(size);
  if (trial_) {
    spend_patience();
  } else if (octave < kOctaves && --schedules_[octave].due_in == 0) {
    schedules_[octave].due_in = schedules_[octave].interval;
    trial_ = {.octave = octave, .copying = size < threshold_, .patience = kPatience};
  }
}

void Tuner::begin(std::uint64_t id, os::Deadline now) noexcept {
  trial_->first_id = std::min(trial_->first_id, id);
  trial_->last_id = id;
  if (trial_->under_way++ == 0) {
    trial_->since = now;
  }
  spend_patience();
}

void Tuner::spend_patience() noexcept {
  if (--trial_->patience == 0) {
    trial_.reset();
  }
}

void Tuner::end(std::uint64_t id, std::uint64_t size, os::Deadline now) noexcept {
  Trial& trial = *trial_;
  if (id < trial.first_id) {
    return;
  }
  --trial.under_way;
  // Messages overlap, so each is charged with the time since the last one ended.
  const std::chrono::duration<double> time = now - std::exchange(trial.since, now);
  if (trial.left_over != 0) {
    trial.left_over -= id < trial.turn_id ? 1 : 0;
    return;
  }
  trial.seconds[trial.timed / kBatch] += time.count();
  trial.bytes[trial.timed / kBatch] += static_cast<double>(size);
  if (++trial.timed == kBatches * kBatch) {
    end_turn();
  }
}

void Tuner::end_turn() noexcept {
  Trial& trial = *trial_;
  std::array<double, kBatches> costs{};
  std::ranges::transform(trial.seconds, trial.bytes, costs.begin(), std::divides{});
  std::ranges::sort(costs);
  const double cost = costs[kBatches / 2];
  if (!trial.incumbent) {
    trial.incumbent = cost;
    trial.copying = !trial.copying;
    trial.turn_id = trial.last_id + 1;
    trial.left_over = trial.under_way;
    trial.timed = 0;
    trial.seconds = trial.bytes = {};
    return;
  }
  conclude(cost < kMargin * *trial.incumbent);
}

void Tuner::note_copy(std::uint64_t bytes, os::Duration time) noexcept {
  Trial& trial = *trial_;
  trial.copy_time += time;
  trial.copied += bytes;
  if (trial.copied >> trial.octave == 0) {
    return;
  }
  const double cost = std::chrono::duration<double>(std::exchange(trial.copy_time, {})).count() /
                      static_cast<double>(std::exchange(trial.copied, 0));
  if (cost < kMargin * *trial.incumbent) {
    trial.copies_timed = kBatches;
  } else if (++trial.copies_timed == kBatches) {
    conclude(false);
  }
}

void Tuner::conclude(bool challenger_wins) noexcept {
  const Trial& trial = *trial_;
  Schedule& schedule = schedules_[trial.octave];
  if (challenger_wins) {
    const std::uint64_t smallest = std::uint64_t{1} << trial.octave;
    threshold_ = trial.copying ? 2 * smallest : std::max(least_, smallest);
    schedule.interval = kShortestInterval;
  } else {
    schedule.interval = std::min(4 * schedule.interval, kLongestInterval);
  }
  schedule.due_in = schedule.interval;
  trial_.reset();
}

}  // namespace adverb::protocol
