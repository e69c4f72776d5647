#include "collective/group.hpp"

#include "collective/errors.hpp"
#include "collective/groups.hpp"
#include "collective/planner.hpp"

namespace adverb::collective {
namespace {

// Beside the transfers of a longer plan, making it costs nothing.
constexpr std::size_t kMostKeptSteps = 1024;

}  // namespace

Group::Group(Groups& groups, Roster roster, os::Duration timeout, const char* launcher)
    : adv_group{{Type::kGroup, groups.engine()}},
      groups_(groups),
      roster_(std::move(roster)),
      timeout_(timeout),
      launcher_(launcher),
      messenger_(*engine, groups.mesh(), roster_, *this),
      told_(roster_.layout.size),
      owed_(roster_.layout.size) {}

const std::shared_ptr<const Plan>& Group::plan_for(const Call& call) {
  const std::uint64_t key = call.plan_key();
  KeptPlan& kept = plans_[(key >> 32) % plans_.size()];
  if (kept.plan && kept.key == key) [[likely]] {
    return kept.plan;
  }
  new_plan_ = std::make_shared<const Plan>(make_plan(call, roster_.layout));
  if (new_plan_->step_count <= kMostKeptSteps) {
    kept = {key, new_plan_};
  }
  return new_plan_;
}

void Group::post(engine::Request& request, const Call& call, int device) {
  if (failure_) [[unlikely]] {
    throw os::Error(*failure_);
  }
  const std::shared_ptr<const Plan>& plan = plan_for(call);
  if (spare_runs_.empty()) {
    spare_runs_.emplace_back(*engine, roster_, static_cast<Run::Owner&>(*this));
  }
  groups_.keep_time(*this);
  runs_.splice(runs_.end(), spare_runs_, spare_runs_.begin());
  Run& run = runs_.back();
  request.agent = this;
  request.size = call.output.size();
  request.value = static_cast<std::uint64_t>(plan->algorithm);
  run.request = &request;
  first_peer_ = plan->first_sent_to ? roster_.peers[*plan->first_sent_to].get() : nullptr;
  run.prepare(call, plan, posted_++, device);
  if (!claims_.empty()) [[unlikely]] {
    if (const auto claim = claims_.find(run.sequence()); claim != claims_.end()) {
      compare(run, claim->second);
    }
  }
  advance();
}

void Group::on_moved(Run& run) noexcept {
  if (runs_.size() == 1 && run.succeeded() && !failure_) {
    end(runs_.begin());
  } else if (run.idle() || run.failed()) {
    advance();
  }
}

// Starts the runs whose turn has come, and ends those that are over.
void Group::advance() noexcept {
  std::size_t running = 0;
  for (auto run = runs_.begin(); run != runs_.end() && running < kAtOnce && !failure_;) {
    try {
      if (!run->started() && connect(*run, true)) {
        run->start(groups_.scratch(), std::move(run->request->gate));
      }
    } catch (const std::exception&) {
      fail(current_failure());
    }
    if (run->failed()) {
      fail(run->error());
    } else if (run->succeeded()) {
      run = end(run);
    } else {
      ++run;
      ++running;
    }
  }
  for (auto run = runs_.begin(); failure_ && owed_count_ == 0 && run != runs_.end();) {
    if (run->idle()) {
      run->request->error = run->request->error ? run->request->error : failure_;
      run = end(run);
    } else {
      ++run;
    }
  }
}

// Both ranks of a pair need their connection, so while it is `patient` only one of them dials.
bool Group::connect(Run& run, bool patient) {
  const std::vector<std::uint32_t>& ranks = run.plan().peers;
  while (run.connected_peers < ranks.size() &&
         roster_.peers[ranks[run.connected_peers]]->connected()) {
    ++run.connected_peers;
  }
  if (run.connected_peers == ranks.size()) [[likely]] {
    return true;
  }
  if (patient && run.dialled) {
    return false;
  }
  for (const std::uint32_t rank : std::span(ranks).subspan(run.connected_peers)) {
    Peer& peer = *roster_.peers[rank];
    if (peer.error && !peer.connected()) {
      throw os::Error(*roster_.blame(rank, *peer.error));
    }
    if (!patient || !groups_.mesh().defers_to(peer)) {
      groups_.mesh().want(peer);
    }
  }
  run.dialled = true;
  return false;
}

std::list<Run>::iterator Group::end(std::list<Run>::iterator run) noexcept {
  if (!claims_.empty()) [[unlikely]] {
    claims_.erase(run->sequence());
  }
  run->release(groups_.scratch());
  engine->hub().end(*run->request);
  const auto next = std::next(run);
  if (spare_runs_.size() < kAtOnce) {
    spare_runs_.splice(spare_runs_.begin(), runs_, run);
  } else {
    runs_.erase(run);
  }
  if (!held) [[unlikely]] {
    groups_.retire(*this);
  }
  return next;
}

void Group::on_idle() noexcept {
  if (!held) [[unlikely]] {
    groups_.retire(*this);
  }
}

void Group::on_peer(std::uint32_t rank) noexcept {
  const Peer& peer = *roster_.peers[rank];
  messenger_.on_peer(rank);
  if (failure_) {
    if (peer.error && groups_.mesh().reachable(peer.id) == nullptr) {
      owe_notice(rank, false);
    }
    tell_failure(rank);
  } else if (peer.error && !peer.connected()) {
    // Each run that could start looks at its peers again.
    auto run = runs_.begin();
    for (std::size_t count = 0; count < kAtOnce && run != runs_.end(); ++count) {
      (run++)->dialled = false;
    }
  }
  advance();
}

std::vector<std::shared_ptr<Peer>> Group::leave() noexcept {
  messenger_.leave();
  return std::move(roster_.peers);
}

}  // namespace adverb::collective
