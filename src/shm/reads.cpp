#include "shm/reads.hpp"

#include <algorithm>
#include <bit>
#include <optional>

namespace adverb::shm {
namespace {

// Job::claims. Chunks from `front` up to `back` are unclaimed.
struct Claims {
  std::uint16_t front = 0;
  std::uint16_t back = 0;
  std::uint16_t held = 0;  // The helper is copying chunk `back`.
  std::uint16_t withdrawn = 0;

  [[nodiscard]] bool open() const { return front < back && withdrawn == 0; }
  [[nodiscard]] constexpr std::uint64_t word() const { return std::bit_cast<std::uint64_t>(*this); }
};

constexpr std::uint64_t kBack = Claims{.back = 1}.word();
constexpr std::uint64_t kHeld = Claims{.held = 1}.word();
constexpr std::uint64_t kWithdrawn = Claims{.withdrawn = 1}.word();

static_assert(kMaxTransfer / (ChunkSize::kLeastLongest / 2) <= UINT16_MAX);

struct Chunk {
  std::size_t offset;
  std::size_t size;
};

// Empty if the job has no such chunk.
std::optional<Chunk> locate(std::size_t size, std::size_t chunk, std::size_t index) {
  if (size > kMaxTransfer || chunk - 1 >= ChunkSize::kMostLongest || index * chunk >= size) {
    return std::nullopt;
  }
  return Chunk{index * chunk, std::min(chunk, size - (index * chunk))};
}

Claims load(const Job& job) {
  return std::bit_cast<Claims>(job.claims.load(std::memory_order_acquire));
}

// Returns the index of the chunk claimed. Each retry means that the peer has taken or finished a
// chunk, so only a hostile one could cause more than a few.
std::optional<std::size_t> claim(Job& job, bool as_helper) {
  constexpr int kTries = 8;
  for (int tries = 0; tries < kTries; ++tries) {
    Claims claims = load(job);
    if (!claims.open()) {
      break;
    }
    std::uint64_t seen = claims.word();
    const std::size_t index = as_helper ? --claims.back : claims.front++;
    claims.held = as_helper ? 1 : claims.held;
    if (job.claims.compare_exchange_strong(seen, claims.word(), std::memory_order_acq_rel)) {
      return index;
    }
  }
  return std::nullopt;
}

// Makes the helper's chunk unclaimed again, unless the claim has ended. Either side may do it.
void give_back(Job& job) {
  // Each retry means that the reader has taken a chunk meanwhile, or that the peer is hostile.
  constexpr int kTries = 64;
  std::uint64_t word = job.claims.load(std::memory_order_acquire);
  for (int tries = 0; tries < kTries && (word & kHeld) != 0; ++tries) {
    if (job.claims.compare_exchange_strong(word, word - kHeld + kBack, std::memory_order_acq_rel)) {
      return;
    }
  }
}

bool finished(const Job& job) {
  const Claims claims = load(job);
  return claims.front >= claims.back && claims.held == 0;
}

}  // namespace

Reads::Reads(Lane& own, const Process& peer) : lane_(own), peer_(peer) {
  lane_.guard.store(guard_.address(), std::memory_order_relaxed);
}

void Reads::post(const link::Transfer& transfer) {
  if (lane_.help.load(std::memory_order_acquire) == Help::kPaused && guard_.open()) [[unlikely]] {
    lane_.help.store(Help::kWanted, std::memory_order_release);
  }
  transfers_[posted_ % kJobs] = transfer;
  Job& job = lane_.jobs[posted_ % kJobs];
  job.source.store(transfer.remote_address, std::memory_order_relaxed);
  job.target.store(reinterpret_cast<std::uintptr_t>(transfer.local), std::memory_order_relaxed);
  job.size.store(transfer.size, std::memory_order_relaxed);
  const std::size_t chunk = chunks_[posted_ % kJobs] = chunk_size_.of(transfer.size);
  job.chunk.store(chunk, std::memory_order_relaxed);
  const std::size_t chunks = 1 + ((transfer.size - 1) / chunk);
  job.claims.store(chunks * kBack, std::memory_order_release);
  lane_.jobs_posted.store(++posted_, std::memory_order_release);
}

bool Reads::copy_chunk(int& error) {
  for (std::uint64_t number = ended_; number != posted_; ++number) {
    if (const auto index = claim(lane_.jobs[number % kJobs], false)) {
      const link::Transfer& transfer = transfers_[number % kJobs];
      const auto chunk = locate(transfer.size, chunks_[number % kJobs], *index);
      if (!chunk) {
        error = EPROTO;
        return true;
      }
      patience_ends_ = os::kNever;
      const os::Deadline start = os::Clock::now();
      error = peer_.read({transfer.local + chunk->offset, chunk->size},
                         transfer.remote_address + chunk->offset);
      chunk_size_.note(chunk->size, os::Clock::now() - start);
      return true;
    }
  }
  return false;
}

bool Reads::take_finished(void*& cookie) {
  if (empty() || !finished(lane_.jobs[ended_ % kJobs])) {
    return false;
  }
  patience_ends_ = os::kNever;
  cookie = transfers_[ended_++ % kJobs].cookie;
  return true;
}

bool Reads::has_work() const {
  for (std::uint64_t number = ended_; number != posted_; ++number) {
    if (load(lane_.jobs[number % kJobs]).open()) {
      return true;
    }
  }
  return !empty() && finished(lane_.jobs[ended_ % kJobs]);
}

bool Reads::reclaim() {
  const os::Deadline now = os::Clock::now();
  patience_ends_ = std::min(patience_ends_, now + kClaimPatience);
  if (now < patience_ends_) {
    return false;
  }
  Help wanted = Help::kWanted;
  lane_.help.compare_exchange_strong(wanted, Help::kFenced);
  if (!guard_.close()) {
    return false;
  }
  // The helper may have written its chunk already. Copying it again changes nothing.
  for (std::uint64_t number = ended_; number != posted_; ++number) {
    give_back(lane_.jobs[number % kJobs]);
  }
  return true;
}

bool Reads::withdraw() {
  bool free = true;
  for (std::uint64_t number = ended_; number != posted_; ++number) {
    const std::uint64_t word = lane_.jobs[number % kJobs].claims.fetch_or(kWithdrawn);
    free = free && (word & kHeld) == 0;
  }
  return free || reclaim();
}

bool Helper::copy_chunk() {
  const std::uint64_t posted = lane_.jobs_posted.load(std::memory_order_acquire);
  if (const Help help = lane_.help.load(std::memory_order_acquire); help != Help::kWanted)
      [[unlikely]] {
    if (help == Help::kFenced) {
      lane_.help.store(Help::kPaused, std::memory_order_release);
    }
    next_ = posted;
  }
  if (posted - next_ > kJobs) {
    next_ = posted - kJobs;
  }
  for (; next_ != posted; ++next_) {
    Job& job = lane_.jobs[next_ % kJobs];
    // The slot may hold a later job by now. The claim pins whichever it is, so it comes first.
    // A claim is only taken away behind a closed guard.
    if (const auto index = claim(job, true)) {
      const auto chunk = locate(job.size.load(std::memory_order_relaxed),
                                job.chunk.load(std::memory_order_relaxed), *index);
      if (chunk && peer_.write(job.source.load(std::memory_order_relaxed) + chunk->offset,
                               job.target.load(std::memory_order_relaxed) + chunk->offset,
                               chunk->size, lane_.guard.load(std::memory_order_relaxed)) == 0) {
        // If the reader has taken the claim away, this changes nothing.
        job.claims.fetch_and(~kHeld, std::memory_order_release);
      } else {
        // The reader copies the chunk, or reports why not. Only a fence is a passing cause.
        able_ = lane_.help.load(std::memory_order_acquire) == Help::kFenced;
        give_back(job);
      }
      return true;
    }
  }
  return false;
}

}  // namespace adverb::shm
