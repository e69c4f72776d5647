// Modules of PTX, and the launch of their kernels.
#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "tests/model/cuda/world.hpp"

namespace adverb::model::cuda {
namespace {

constexpr int kAmpere = 80;
constexpr unsigned kMostThreads = 1024;

// CUDA 11.7 has PTX 7.7 and 13.0 has 9.0, but 12.6 brought no new one.
int newest_ptx(int driver) {
  const int major = driver / 1000;
  const int minor = driver % 1000 / 10;
  return (major - 4) * 10 + minor - (major == 12 && minor >= 6 ? 1 : 0);
}

// The memory that there was at the launch, since addresses are reused at once.
class KernelMemory final : public ptx::Memory {
 public:
  explicit KernelMemory(int device) : device_(device), allocations_(world().allocations) {}

  ptx::Window open(uint64_t address, bool writes) override {
    const std::scoped_lock lock(world().mutex);
    const Piece piece = piece_at(address, 1);
    const Allocation& found = *piece.of;
    if (found.freed) {
      check_use({piece}, "a kernel", false);
      throw std::invalid_argument("an address that was freed");
    }
    const auto wanted = writes ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_READ;
    if (found.kind == Kind::mapped ? found.access.at(device_) < wanted
                                   : found.block && found.device != device_) {
      throw std::invalid_argument("memory to which its GPU has no access");
    }
    return {found.base, {piece.data() - (address - found.base), found.size}};
  }

  void close(const ptx::Window& window, bool writes) override {
    const std::scoped_lock lock(world().mutex);
    check_use({piece_at(window.lowest, window.end - window.lowest)}, "a kernel", !writes);
  }

 private:
  [[nodiscard]] Piece piece_at(CUdeviceptr address, size_t size) const {
    const auto next = allocations_.upper_bound(address);
    const auto found = next == allocations_.begin() ? nullptr : std::prev(next)->second;
    if (!found || address - found->base >= found->size) {
      throw std::invalid_argument("an address that the driver does not know");
    }
    return {found, address, size};
  }

  int device_;
  std::map<CUdeviceptr, std::shared_ptr<Allocation>> allocations_;
};

void start_kernel(const std::shared_ptr<Stream>& stream, const Function& function, unsigned blocks,
                  unsigned threads, void** pointers) {
  std::vector<uint64_t> arguments(function.kernel->parameter_sizes.size());
  for (size_t index = 0; index < arguments.size(); ++index) {
    std::memcpy(&arguments[index], pointers[index], function.kernel->parameter_sizes[index]);
  }
  ++world().counters.kernels;
  const auto work = enqueue(stream, [=, memory = KernelMemory(stream->device)]() mutable {
    try {
      ptx::run(*function.kernel, arguments, blocks, threads, memory);
    } catch (const std::invalid_argument& error) {
      const std::scoped_lock lock(world().mutex);
      report(Rule::kernel_fault, "a kernel met %s", error.what());
    }
    const std::scoped_lock lock(world().mutex);
    if (!world().modules.contains(function.owner)) {
      report(Rule::use_after_free, "a kernel ran after its module was unloaded");
    }
  });
  work->of_module = true;
}

}  // namespace
}  // namespace adverb::model::cuda

using namespace adverb::model::cuda;

CUresult cuModuleLoadData(CUmodule* out, const void* image) {
  return enter(__func__, Needs::context, [&] {
    if (out == nullptr || image == nullptr) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    auto code = std::make_shared<ptx::Module>();
    try {
      *code = ptx::parse(static_cast<const char*>(image));
    } catch (const std::invalid_argument& error) {
      report(Rule::kernel_fault, "PTX: %s", error.what());
      return CUDA_ERROR_INVALID_PTX;
    }
    if (code->version > newest_ptx(world().profile.driver_version)) {
      return CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
    }
    if (code->target > kAmpere) {
      return CUDA_ERROR_INVALID_PTX;
    }
    *out = new_handle<CUmodule>();
    world().modules[*out] = {current_device(), code};
    return CUDA_SUCCESS;
  });
}

CUresult cuModuleUnload(CUmodule handle) {
  return enter(__func__, Needs::context, [&] {
    return world().modules.erase(handle) == 1 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
  });
}

CUresult cuModuleGetFunction(CUfunction* out, CUmodule handle, const char* name) {
  return enter(__func__, Needs::context, [&] {
    const Module* owner = find_in(world().modules, handle);
    if (owner == nullptr) {
      return CUDA_ERROR_INVALID_HANDLE;
    }
    if (out == nullptr || name == nullptr) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    const auto found = owner->code->kernels.find(name);
    if (found == owner->code->kernels.end()) {
      return CUDA_ERROR_NOT_FOUND;
    }
    *out = new_handle<CUfunction>();
    world().functions[*out] = {handle, {owner->code, &found->second}};
    return CUDA_SUCCESS;
  });
}

CUresult cuLaunchKernel(CUfunction handle, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                        unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared,
                        CUstream stream_handle, void** arguments, void** extra) {
  return enter(__func__, Needs::context, [&] {
    std::shared_ptr<Stream> stream;
    if (const CUresult error = find_stream(stream_handle, stream)) {
      return error;
    }
    const Function* function = find_in(world().functions, handle);
    const Module* owner = function != nullptr ? find_in(world().modules, function->owner) : nullptr;
    if (owner == nullptr || owner->device != current_device() || owner->device != stream->device) {
      return CUDA_ERROR_INVALID_HANDLE;
    }
    if (blocks == 0 || blocks > INT32_MAX || threads == 0 || threads > kMostThreads ||
        (arguments == nullptr && !function->kernel->parameter_sizes.empty())) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    if (blocks_y != 1 || blocks_z != 1 || threads_y != 1 || threads_z != 1 || shared != 0 ||
        extra != nullptr) {
      return CUDA_ERROR_NOT_SUPPORTED;
    }
    start_kernel(stream, *function, blocks, threads, arguments);
    return CUDA_SUCCESS;
  });
}
