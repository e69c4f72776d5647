#include "collective/run.hpp"

#include <fmt/core.h>

#include <bit>
#include <cstring>

#include "collective/errors.hpp"
#include "protocol/session_plain.hpp"
#include "reduction/combine.hpp"

namespace adverb::collective {
namespace {

using PartKind = engine::Request::Kind;

// Null for the wait for the program's stream.
const Step* step_of(const engine::Request& part) { return static_cast<Step*>(part.user_data); }

}  // namespace

void Run::prepare(const Call& call, const std::shared_ptr<const Plan>& plan, std::uint64_t sequence,
                  int on_device) noexcept {
  terms_ = call.terms;
  plan_ = plan;
  sequence_ = sequence;
  // Ranks that disagree never match each other's messages.
  tag_ = mix(terms_.signature, sequence);
  device_ = on_device;
  bases_ = {const_cast<std::byte*>(call.input.data()), call.output.data(), nullptr};
  std::fill_n(cursors_.begin(), plan_->lanes.size(), Cursor());
  started_ = stopped_ = dialled = announced = late = false;
  connected_peers = 0;
  late_ticks = 0;
  since = os::kNever;
}

void Run::start(ScratchPool& pool, std::unique_ptr<memory::Fence> gate) noexcept {
  started_ = true;
  try {
    if (plan_->scratch_bytes <= own_scratch_.size() && device_ == memory::Accelerator::kNoDevice) {
      bases_[At::kScratch] = own_scratch_.data();
    } else if (plan_->scratch_bytes != 0) {
      scratch_ = pool.take(device_, plan_->scratch_bytes);
      bases_[At::kScratch] = scratch_.data.get();
    }
    if (gate && !gate->done()) {
      await(make_part(PartKind::kForeign, nullptr), std::move(gate));
      return;
    }
  } catch (const std::exception&) {
    error_ = roster_.blame(roster_.layout.rank, *current_failure());
  }
  for (std::size_t lane = 0; lane < plan_->lanes.size(); ++lane) {
    advance(lane);
  }
}

void Run::advance(std::size_t lane) noexcept {
  const std::vector<Step>& steps = plan_->lanes[lane].steps();
  Cursor& cursor = cursors_[lane];
  try {
    while (cursor.next < steps.size() && !error_ && !stopped_ &&
           (cursor.pending == 0 || !steps[cursor.next - 1].ends_round)) {
      const Step& step = steps[cursor.next++];
      if (step.kind == Step::Kind::kCombine || step.kind == Step::Kind::kCopy) {
        compute(step);
      } else if (step.kind == Step::Kind::kReceive || !send_short(step)) {
        transfer(step);
      }
    }
  } catch (const std::exception&) {
    error_ = roster_.blame(roster_.layout.rank, *current_failure());
  }
}

[[gnu::always_inline]] inline engine::Request& Run::make_part(PartKind kind, const Step* step) {
  engine::Request& part = engine_.make_request(kind);
  part.poster = this;
  part.user_data = const_cast<Step*>(step);
  parts_.push_back(part);
  if (step != nullptr) {
    ++cursors_[step->lane].pending;
  }
  return part;
}

inline bool Run::send_short(const Step& step) noexcept {
  protocol::Session& session = roster_.peers[step.peer]->to->session();
  if (device_ != memory::Accelerator::kNoDevice || !session.claim_short_send(step.bytes)) {
    return false;
  }
  session.send_short(Roster::collective_channel(roster_.id), tag_ + step.lane,
                     step.bytes != 0 ? address(step.left) : nullptr, step.bytes);
  return true;
}

void Run::transfer(const Step& step) {
  using Sent = protocol::Session::Sent;
  const bool sends = step.kind == Step::Kind::kSend;
  const bool on_host = device_ == memory::Accelerator::kNoDevice;
  const At at = sends ? step.left : step.to;
  std::byte* const data = step.bytes != 0 ? address(at) : nullptr;
  const std::uint64_t channel = Roster::collective_channel(roster_.id);
  const std::uint64_t tag = tag_ + step.lane;
  protocol::Session& session = roster_.peers[step.peer]->to->session();
  const Sent sent = sends && on_host ? session.try_send(channel, tag, data, step.bytes) : Sent::kNo;
  if (sent == Sent::kDone) {
    return;
  }
  engine::Request& part = make_part(sends ? PartKind::kSend : PartKind::kReceive, &step);
  session.bind(part);
  part.key.channel = channel;
  part.key.tag = part.tag = tag;
  part.payload.assign(data, step.bytes);
  // Both ranks are at work and the piece is in the cache, so a second copy costs less than having
  // the kernel pin its pages.
  part.framed = on_host && terms_.operation == ADV_ALLREDUCE;
  part.foremost = on_host && cursors_[step.lane].pending == 1;
  part.region = at.buffer == At::kScratch ? scratch_.region : nullptr;
  try {
    if (!on_host) {
      part.payload.locate(*engine_.hub().accelerator);
      session.check_route(part);
    }
    if (sent == Sent::kLeaving) {
      session.await_departure(part);
    } else if (sends) {
      session.send(part, false);
    } else {
      engine_.hub().receive(part);
    }
  } catch (const std::exception&) {
    engine_.free(part);
    throw;
  }
  if (part.ended()) {
    settle(part);
    engine_.free(part);
  }
}

void Run::compute(const Step& step) {
  memory::Combination work{address(step.to), address(step.left)};
  if (step.kind == Step::Kind::kCombine) {
    work.right = address(step.right);
    work.count = step.bytes >> std::countr_zero(memory::size_of_type(terms_.type));
    work.type = terms_.type;
    work.reduction = terms_.reduction;
  } else if (work.to == work.left) {
    return;
  }
  if (work.reduction == ADV_AVERAGE) {
    const std::uint32_t weight = step.left_weight + step.right_weight;
    // A sum of float16 soon overflows, so every partial result is a mean.
    if (work.type == ADV_FLOAT16) {
      work.left_weight = step.left_weight;
      work.right_weight = step.right_weight;
    } else if (weight < roster_.layout.size) {
      work.reduction = ADV_SUM;
    }
    work.divisor = work.reduction == ADV_AVERAGE ? weight : 1;
  }
  if (device_ == memory::Accelerator::kNoDevice) {
    if (step.kind == Step::Kind::kCombine) {
      reduction::combine(work);
    } else {
      std::memcpy(work.to, work.left, step.bytes);
    }
    return;
  }
  // The part comes first: once the GPU has the work, nothing may fail.
  memory::Accelerator& gpus = *engine_.hub().accelerator;
  engine::Request& part = make_part(PartKind::kForeign, &step);
  try {
    await(part, step.kind == Step::Kind::kCombine
                    ? gpus.combine(device_, work)
                    : gpus.copy(device_, work.to, work.left, step.bytes));
  } catch (const std::exception&) {
    engine_.free(part);
    throw;
  }
}

void Run::await(engine::Request& part, std::unique_ptr<memory::Fence> fence) noexcept {
  part.gate = std::move(fence);
  engine_.hub().park(part);
}

void Run::settle(engine::Request& part) noexcept try {
  part.part_hook.unlink();
  const Step* const step = step_of(part);
  if (step != nullptr) {
    --cursors_[step->lane].pending;
  }
  if (error_ || stopped_) {
    return;
  }
  const bool whole = !part.error || part.status() == ADV_ERR_TRUNCATED;
  if (part.kind == PartKind::kReceive && whole && part.size != step->bytes) {
    error_ = protocol::make_error(
        ADV_ERR_MISMATCH, fmt::format("the ranks disagree on collective {}", sequence_ + 1),
        fmt::format("in an {}, {} sends {} bytes to rank {}, which expects {}. Each count of an "
                    "output must be that of the sender's input.",
                    terms_.text(), roster_.subject(step->peer), part.size, roster_.layout.rank,
                    step->bytes));
  } else if (part.error) {
    const bool own = part.kind == PartKind::kForeign;
    error_ = roster_.blame(own ? roster_.layout.rank : step->peer, *part.error);
    if (!own && (part.session->status() || part.status() == ADV_ERR_CLOSED)) {
      suspect_ = roster_.peers[step->peer].get();
    }
  }
} catch (const std::bad_alloc&) {
  error_ = protocol::out_of_memory_error();
}

void Run::on_part_ended(engine::Request& part) noexcept {
  settle(part);
  if (const Step* const step = step_of(part)) {
    advance(step->lane);
  } else {
    for (std::size_t lane = 0; lane < plan_->lanes.size(); ++lane) {
      advance(lane);
    }
  }
  owner_.on_moved(*this);
}

void Run::stop() noexcept {
  stopped_ = true;
  for (engine::Request& part : parts_) {
    if (part.stage == engine::Request::Stage::kWaiting) {
      engine_.hub().cancel(part);
    } else if (step_of(part) == nullptr && !part.ended()) {
      part.queue_hook.unlink();
      engine_.hub().end(part);
    }
  }
}

void Run::abort() noexcept {
  for (engine::Request& part : parts_) {
    if (part.kind != PartKind::kForeign) {
      engine_.hub().cancel(part);
    }
  }
}

void Run::await_gpu() noexcept {
  for (engine::Request& part : parts_) {
    try {
      if (part.gate && !part.ended()) {
        part.gate->wait();
      }
    } catch (const std::exception&) {
      // Polling it tells the same.
    }
  }
}

void Run::release(ScratchPool& pool) noexcept {
  if (scratch_.data) {
    pool.give_back(std::exchange(scratch_, {}));
  }
  error_.reset();
  suspect_ = nullptr;
}

std::vector<std::uint32_t> Run::awaited() const {
  std::vector<std::uint32_t> ranks;
  for (const std::uint32_t rank : plan_->peers) {
    const bool waits = std::ranges::any_of(parts_, [&](const engine::Request& part) {
      return part.kind != PartKind::kForeign && step_of(part)->peer == rank;
    });
    if (waits || !roster_.peers[rank]->connected()) {
      ranks.push_back(rank);
    }
  }
  return ranks;
}

}  // namespace adverb::collective
