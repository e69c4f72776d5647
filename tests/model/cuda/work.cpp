// The order of queued work, and the threads that run it.
#include <algorithm>
#include <utility>

#include "tests/model/cuda/world.hpp"

namespace adverb::model::cuda {
namespace {

// Null on the program's threads.
thread_local Pieces* kept_by_worker = nullptr;

bool all_done(const std::vector<std::shared_ptr<Work>>& work) {
  return std::ranges::all_of(work, [](const auto& one) { return one->done; });
}

// The newest goes first, so that a program which counts on an order between streams goes wrong.
std::shared_ptr<Work> next_ready() {
  std::shared_ptr<Work> ready;
  for (const auto& work : world().queue) {
    if (!world().paused && !work->started && !work->stream->paused &&
        !(work->of_module && world().kernels_paused) && all_done(work->after)) {
      ready = work;
    }
  }
  return ready;
}

void run_worker();

// A kernel may block, and other streams must go on.
void keep_a_worker_free() {
  if (world().busy_workers == world().workers.size() && !world().stopping) {
    world().workers.emplace_back(run_worker);
  }
}

void run_worker() {
  Pieces kept;
  kept_by_worker = &kept;
  std::unique_lock lock(world().mutex);
  while (!world().stopping) {
    const std::shared_ptr<Work> work = next_ready();
    if (!work) {
      world().changed.wait(lock);
      continue;
    }
    work->started = true;
    work->after.clear();
    ++world().busy_workers;
    keep_a_worker_free();
    lock.unlock();
    if (const auto run = std::exchange(work->run, nullptr)) {
      run();
    }
    kept.clear();
    lock.lock();
    --world().busy_workers;
    work->done = true;
    world().queue.remove(work);
    world().changed.notify_all();
  }
  kept_by_worker = nullptr;
}

}  // namespace

std::vector<std::shared_ptr<Work>> work_before(const Stream& stream) {
  std::map<const Stream*, std::shared_ptr<Work>> last;
  for (const auto& work : world().queue) {
    const Stream& other = *work->stream;
    if (&other == &stream || (other.device == stream.device && other.blocking && stream.blocking &&
                              (other.legacy || stream.legacy))) {
      last[&other] = work;
    }
  }
  std::vector<std::shared_ptr<Work>> before;
  before.reserve(last.size());
  for (const auto& [other, work] : last) {
    before.push_back(work);
  }
  return before;
}

std::shared_ptr<Work> enqueue(const std::shared_ptr<Stream>& stream, std::function<void()> run,
                              const std::shared_ptr<Work>& also_after) {
  auto work = std::make_shared<Work>(Work{stream, work_before(*stream), std::move(run)});
  if (also_after) {
    work->after.push_back(also_after);
  }
  world().queue.push_back(work);
  keep_a_worker_free();
  world().changed.notify_all();
  return work;
}

void await(const std::vector<std::shared_ptr<Work>>& work) {
  ++world().counters.waits;
  world().changed.wait(world().mutex, [&] { return all_done(work); });
}

void stop_workers() {
  world().stopping = true;
  world().changed.notify_all();
  std::vector<std::thread> workers = std::exchange(world().workers, {});
  world().mutex.unlock();
  for (std::thread& worker : workers) {
    worker.join();
  }
  world().mutex.lock();
  for (const auto& work : std::exchange(world().queue, {})) {
    work->after.clear();
    work->done = true;
  }
  world().stopping = false;
  world().changed.notify_all();
}

bool on_worker() { return kept_by_worker != nullptr; }

void keep_for_kernel(const Pieces& pieces) {
  if (on_worker()) {
    kept_by_worker->insert(kept_by_worker->end(), pieces.begin(), pieces.end());
  }
}

}  // namespace adverb::model::cuda
