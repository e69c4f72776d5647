// Primary contexts, and each thread's stack of them.
#include "tests/model/cuda/world.hpp"

namespace adverb::model::cuda {
namespace {

constexpr uintptr_t kFirstContext = 0x100;

// It has no destructor, because programs call the driver from theirs.
struct Stack {
  struct Entry {
    int device;
    bool pushed;
  };

  Entry& top() { return entries.at(depth - 1); }

  std::array<Entry, 64> entries;
  size_t depth;
  uint64_t resets;
};

Stack& stack() {
  thread_local Stack mine{};
  if (mine.resets != world().resets) {
    mine = {.resets = world().resets};
  }
  return mine;
}

int device_of(CUcontext context) {
  const uintptr_t device = reinterpret_cast<uintptr_t>(context) - kFirstContext;
  return device < world().gpus.size() ? static_cast<int>(device) : -1;
}

void pop() {
  world().pushes -= stack().top().pushed ? 1 : 0;
  --stack().depth;
}

// The driver frees these silently, which would hide them from the search for leaks.
void destroy_context(int device) {
  size_t left = std::erase_if(world().streams,
                              [&](const auto& entry) { return entry.second->device == device; });
  left += std::erase_if(world().events,
                        [&](const auto& entry) { return entry.second.device == device; });
  left += std::erase_if(world().modules,
                        [&](const auto& entry) { return entry.second.device == device; });
  const auto allocations = world().allocations;
  for (const auto& [base, allocation] : allocations) {
    if (allocation->has_context() && allocation->context == device) {
      release(*allocation);
      ++left;
    }
  }
  world().gpus[device].flags = 0;
  if (left > 0) {
    report(Rule::leak,
           "the context of GPU %d ended with %zu allocations, streams, events or modules", device,
           left);
  }
}

}  // namespace

CUcontext context_of(int device) {
  return device < 0 ? nullptr : reinterpret_cast<CUcontext>(kFirstContext + device);
}

int current_device() { return stack().depth == 0 ? -1 : stack().top().device; }

CUresult check_context() {
  if (current_device() < 0) {
    return CUDA_ERROR_INVALID_CONTEXT;
  }
  return world().gpus[current_device()].retains > 0 ? CUDA_SUCCESS
                                                    : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

}  // namespace adverb::model::cuda

using namespace adverb::model::cuda;

CUresult cuDevicePrimaryCtxRetain(CUcontext* out, CUdevice device) {
  return enter(__func__, Needs::init, [&] {
    if (!is_device(device)) {
      return CUDA_ERROR_INVALID_DEVICE;
    }
    if (out != nullptr && world().gpus[device].retains++ == 0) {
      ++world().counters.contexts_created;
    }
    return give(out, context_of(device));
  });
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
  return enter(__func__, Needs::init, [&] {
    if (!is_device(device)) {
      return CUDA_ERROR_INVALID_DEVICE;
    }
    if (world().gpus[device].retains == 0) {
      report(Rule::unbalanced_context, "the context of GPU %d was released too often", device);
      return CUDA_ERROR_INVALID_CONTEXT;
    }
    if (--world().gpus[device].retains == 0) {
      destroy_context(device);
    }
    return CUDA_SUCCESS;
  });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  return enter(__func__, Needs::init, [&] {
    if (!is_device(device)) {
      return CUDA_ERROR_INVALID_DEVICE;
    }
    const Gpu& gpu = world().gpus[device];
    const CUresult error = give(flags, gpu.flags);
    return error != CUDA_SUCCESS ? error : give(active, gpu.retains > 0);
  });
}

CUresult cuCtxGetCurrent(CUcontext* out) {
  return enter(__func__, Needs::init, [&] { return give(out, context_of(current_device())); });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return enter(__func__, Needs::init, [&] {
    if (context == nullptr) {
      if (stack().depth > 0) {
        pop();
      }
      return CUDA_SUCCESS;
    }
    if (device_of(context) < 0) {
      return CUDA_ERROR_INVALID_CONTEXT;
    }
    if (stack().depth == 0) {
      stack().entries[stack().depth++] = {};
    }
    stack().top().device = device_of(context);
    return CUDA_SUCCESS;
  });
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
  return enter(__func__, Needs::init, [&] {
    if (device_of(context) < 0) {
      return CUDA_ERROR_INVALID_CONTEXT;
    }
    if (stack().depth == stack().entries.size()) {
      return CUDA_ERROR_OUT_OF_MEMORY;
    }
    stack().entries[stack().depth++] = {device_of(context), true};
    ++world().pushes;
    return CUDA_SUCCESS;
  });
}

CUresult cuCtxPopCurrent_v2(CUcontext* out) {
  return enter(__func__, Needs::init, [&] {
    if (stack().depth == 0 || !stack().top().pushed) {
      report(Rule::unbalanced_context, "a context was popped that was not pushed");
    }
    if (stack().depth == 0) {
      return CUDA_ERROR_INVALID_CONTEXT;
    }
    give(out, context_of(current_device()));
    pop();
    return CUDA_SUCCESS;
  });
}

CUresult cuCtxGetDevice(CUdevice* out) {
  return enter(__func__, Needs::context, [&] { return give(out, current_device()); });
}

CUresult cuCtxSynchronize() {
  return enter(__func__, Needs::context, [&] {
    std::vector<std::shared_ptr<Work>> mine;
    for (const auto& work : world().queue) {
      if (work->stream->device == current_device()) {
        mine.push_back(work);
      }
    }
    await(mine);
    return CUDA_SUCCESS;
  });
}

CUresult cuCtxGetFlags(unsigned* out) {
  return enter(__func__, Needs::context,
               [&] { return give(out, world().gpus[current_device()].flags); });
}

CUresult cuCtxSetFlags(unsigned flags) {
  return enter(__func__, Needs::context, [&] {
    if (world().profile.driver_version < kFirstWithContextFlags) {
      return CUDA_ERROR_NOT_SUPPORTED;
    }
    if ((flags & ~CU_CTX_FLAGS_MASK) != 0) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    world().gpus[current_device()].flags = flags;
    return CUDA_SUCCESS;
  });
}
