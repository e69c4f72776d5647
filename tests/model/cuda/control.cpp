// What tests call.
#include <algorithm>
#include <stdexcept>

#include "tests/model/cuda/world.hpp"

namespace adverb::model::cuda {
namespace {

constexpr int kOldestDriver = 11070;

std::shared_ptr<Stream> stream_of(CUstream handle) {
  std::shared_ptr<Stream> stream;
  if (world().gpus.empty() || find_stream(handle, stream, true) != CUDA_SUCCESS) {
    throw std::invalid_argument("no such stream, or no current context for a default stream");
  }
  return stream;
}

void add_leftovers(std::vector<Violation>& out) {
  const Counters alive = tally();
  for (const auto& [count, what] : {std::pair{alive.context_retains, "retains of a context"},
                                    {alive.allocations, "allocations, mappings or imports"},
                                    {alive.reservations, "address reservations"},
                                    {alive.handles, "handles of physical memory"},
                                    {alive.pools, "pools"},
                                    {alive.streams, "streams"},
                                    {alive.events, "events"},
                                    {alive.modules, "modules"},
                                    {alive.bar_bytes, "bytes pinned by cards"}}) {
    if (count > 0) {
      out.push_back({Rule::leak, "CUDA: " + std::to_string(count) + " " + what + " are left"});
    }
  }
  if (world().pushes > 0) {
    out.push_back({Rule::unbalanced_context, "CUDA: a context was pushed and never popped"});
  }
}

class Model final : public Control {
 public:
  void reset(const Profile& profile) override {
    if (profile.gpus < 0 || profile.gpus > kMaxGpus || profile.driver_version < kOldestDriver) {
      throw std::invalid_argument("the model has 0 to 16 GPUs, and a driver from 11070 on");
    }
    const std::scoped_lock lock(world().mutex);
    if (world().forked) {
      throw std::logic_error("the process was forked after cuInit; reset the model before forking");
    }
    stop_workers();
    while (!world().allocations.empty()) {
      release(*world().allocations.begin()->second);
    }
    static_cast<State&>(world()) = {.profile = profile};
    ++world().resets;
  }

  std::vector<Violation> violations() override {
    const std::scoped_lock lock(world().mutex);
    return world().violations;
  }

  size_t take(Rule rule) override {
    const std::scoped_lock lock(world().mutex);
    return std::erase_if(world().violations,
                         [&](const Violation& one) { return one.rule == rule; });
  }

  std::vector<Violation> finish() override {
    const std::scoped_lock lock(world().mutex);
    world().paused = world().kernels_paused = false;
    for (const auto& work : world().queue) {
      work->stream->paused = false;
    }
    world().changed.notify_all();
    world().changed.wait(world().mutex, [] { return world().queue.empty(); });
    std::vector<Violation> all = world().violations;
    add_leftovers(all);
    return all;
  }

  Counters counters() override {
    const std::scoped_lock lock(world().mutex);
    return tally();
  }

  void fail_next(std::string_view function, CUresult error, int skip) override {
    const std::scoped_lock lock(world().mutex);
    world().faults.push_back({std::string(unversioned(function)), error, skip});
  }

  void pause() override {
    change([] { world().paused = true; });
  }
  void pause_kernels() override {
    change([] { world().kernels_paused = true; });
  }
  void resume() override {
    change([] { world().paused = world().kernels_paused = false; });
  }
  void pause(CUstream stream) override {
    change([&] { stream_of(stream)->paused = true; });
  }
  void resume(CUstream stream) override {
    change([&] { stream_of(stream)->paused = false; });
  }
  void set_capturing(CUstream stream, bool capturing) override {
    change([&] { stream_of(stream)->capturing = capturing; });
  }

  void launch(CUstream stream, std::function<void()> kernel) override {
    const std::scoped_lock lock(world().mutex);
    enqueue(stream_of(stream), [kernel = std::move(kernel)] {
      try {
        kernel();
      } catch (const std::invalid_argument& error) {
        const std::scoped_lock again(world().mutex);
        report(Rule::use_after_free, "a kernel failed: %s", error.what());
      }
    });
  }

  std::span<std::byte> view(CUdeviceptr address, size_t size) override {
    if (size == 0) {
      return {};
    }
    const std::scoped_lock lock(world().mutex);
    const Pieces pieces = pieces_of(address, size);
    if (pieces.empty()) {
      throw std::invalid_argument("the viewed bytes were freed, or never allocated");
    }
    check_use(pieces, "a kernel", true);
    keep_for_kernel(pieces);
    if (pieces.size() == 1) {
      return {pieces[0].data(), size};
    }
    Pieces whole;
    std::vector<uint64_t> ids;
    for (const Piece& piece : pieces) {
      whole.push_back({piece.of, piece.of->base, piece.of->size});
      ids.push_back(piece.of->id);
    }
    Mapped& window = pieces[0].of->windows[ids];
    window = window ? window : map_window(whole);
    if (!window) {
      throw std::bad_alloc();
    }
    return {window.get() + pieces[0].offset(), size};
  }

 private:
  static void change(auto how) {
    const std::scoped_lock lock(world().mutex);
    how();
    world().changed.notify_all();
  }
};

}  // namespace

Control* adverb_cuda_model() {
  static Model model;
  return &model;
}

}  // namespace adverb::model::cuda
