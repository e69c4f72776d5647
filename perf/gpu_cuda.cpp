#include <cuda.h>
#include <dlfcn.h>
#include <fmt/core.h>

#include <string_view>

#include "perf/gpu.hpp"
#include "perf/sizes.hpp"

// The header gives many names a version, such as cuMemAlloc_v2, which is the symbol to look for.
#define SYMBOL_OF(function) #function
#define DRIVER(function) find<decltype(function)>(SYMBOL_OF(function))

namespace adverb::perf {
namespace {

// Never unloaded, as the driver has threads of its own.
void* library() {
  static void* const handle = [] {
    void* const loaded = dlopen("libcuda.so.1", RTLD_NOW);
    if (loaded == nullptr) {
      throw NoGpu(fmt::format(
          "there is no CUDA driver: {}. Install NVIDIA's driver, or start the container with "
          "access to the GPUs.",
          dlerror()));
    }
    return loaded;
  }();
  return handle;
}

template <class Function>
Function* find(const char* symbol) {
  void* const function = dlsym(library(), symbol);
  if (function == nullptr) {
    throw std::runtime_error(
        fmt::format("the CUDA driver lacks {}. Install one for CUDA 11.7 or later.", symbol));
  }
  return reinterpret_cast<Function*>(function);
}

void check(CUresult result, std::string_view action) {
  if (result != CUDA_SUCCESS) {
    const char* text = nullptr;
    DRIVER(cuGetErrorString)(result, &text);
    throw std::runtime_error(fmt::format("CUDA: cannot {}: {} (CUDA error {}).", action,
                                         text != nullptr ? text : "unknown error",
                                         static_cast<int>(result)));
  }
}

/// Gives the number of GPUs, which is not 0.
int start_driver() {
  const CUresult result = DRIVER(cuInit)(0);
  if (result == CUDA_ERROR_STUB_LIBRARY) {
    throw NoGpu(
        "there is no CUDA driver: libcuda.so.1 is the toolkit's stub. Install NVIDIA's driver, and "
        "take the stubs off the library path.");
  }
  int count = 0;
  if (result != CUDA_ERROR_NO_DEVICE) {
    check(result, "start the driver");
    check(DRIVER(cuDeviceGetCount)(&count), "count the GPUs");
  }
  if (count == 0) {
    throw NoGpu("the CUDA driver finds no GPU. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES.");
  }
  return count;
}

CUdevice device_of(int number) {
  CUdevice device{};
  check(DRIVER(cuDeviceGet)(&device, number), "find the GPU");
  return device;
}

std::string name_of(CUdevice device) {
  std::array<char, 256> name{};
  std::array<char, 32> bus{};
  check(DRIVER(cuDeviceGetName)(name.data(), name.size(), device), "name the GPU");
  check(DRIVER(cuDeviceGetPCIBusId)(bus.data(), bus.size(), device), "locate the GPU");
  return fmt::format("{} at {}", name.data(), bus.data());
}

bool driver_is_model() { return dlsym(library(), "adverb_cuda_model") != nullptr; }

CUdeviceptr address_of(const std::byte* data) { return reinterpret_cast<CUdeviceptr>(data); }

template <class Release>
Gpu::Memory own(CUdeviceptr address, const Release& release) {
  return {reinterpret_cast<std::byte*>(address), [=](std::byte*) { release(address); }};
}

class CudaGpu final : public Gpu {
 public:
  explicit CudaGpu(int number) : number_(number), device_(device_of(number)) {
    CUcontext context = nullptr;
    check(DRIVER(cuDevicePrimaryCtxRetain)(&context, device_), fmt::format("use GPU {}", number));
    context_.reset(context, [release = DRIVER(cuDevicePrimaryCtxRelease),
                             device = device_](CUcontext) { release(device); });
    check(DRIVER(cuCtxSetCurrent)(context), "enter the GPU's context");
    CUstream stream = nullptr;
    check(DRIVER(cuStreamCreate)(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
    stream_.reset(stream, DRIVER(cuStreamDestroy));
  }

  [[nodiscard]] std::string name() const override { return name_of(device_); }
  [[nodiscard]] bool is_model() const override { return driver_is_model(); }

  [[nodiscard]] Memory allocate(GpuMemory kind, std::size_t size) const override {
    const std::string action =
        fmt::format("allocate {} of {} memory on GPU {}", size_text(size),
                    kGpuMemoryNames.at(static_cast<std::size_t>(kind)), number_);
    Memory memory = kind == GpuMemory::kPool  ? from_pool(size, action)
                    : kind == GpuMemory::kVmm ? mapped(size, action)
                                              : plain(kind, size, action);
    check(DRIVER(cuMemsetD8)(address_of(memory.get()), 0, size), action);
    check(wait_(nullptr), action);
    return memory;
  }

  [[nodiscard]] Memory allocate_pinned(std::size_t size) const override {
    void* data = nullptr;
    check(DRIVER(cuMemHostAlloc)(&data, size, 0), "pin " + size_text(size));
    return {static_cast<std::byte*>(data), DRIVER(cuMemFreeHost)};
  }

  void copy(std::byte* to, const std::byte* from, std::size_t size) const override {
    if (size != 0) {
      check(copy_(address_of(to), address_of(from), size, stream_.get()), "start a copy");
      check(wait_(stream_.get()), "finish a copy");
    }
  }

 private:
  static Memory plain(GpuMemory kind, std::size_t size, const std::string& action) {
    CUdeviceptr address = 0;
    check(kind == GpuMemory::kManaged
              ? DRIVER(cuMemAllocManaged)(&address, size, CU_MEM_ATTACH_GLOBAL)
              : DRIVER(cuMemAlloc)(&address, size),
          action);
    return own(address, DRIVER(cuMemFree));
  }

  // The default pool, which cannot be exported: what cudaMallocAsync gives.
  [[nodiscard]] Memory from_pool(std::size_t size, const std::string& action) const {
    CUdeviceptr address = 0;
    check(DRIVER(cuMemAllocAsync)(&address, size, stream_.get()), action);
    Memory memory = own(address, [this, free = DRIVER(cuMemFreeAsync)](CUdeviceptr start) {
      free(start, stream_.get());
      wait_(stream_.get());
    });
    check(wait_(stream_.get()), action);
    return memory;
  }

  // Open to cards and to other processes, as far as the GPU allows.
  [[nodiscard]] Memory mapped(std::size_t size, const std::string& action) const {
    CUmemAllocationProp wanted{};
    wanted.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    wanted.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    wanted.location.id = number_;
    if (has(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED)) {
      wanted.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    }
    wanted.allocFlags.gpuDirectRDMACapable =
        has(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED) ? 1 : 0;
    std::size_t step = 0;
    check(DRIVER(cuMemGetAllocationGranularity)(&step, &wanted, CU_MEM_ALLOC_GRANULARITY_MINIMUM),
          action);
    size = (size + step - 1) / step * step;

    CUdeviceptr address = 0;
    check(DRIVER(cuMemAddressReserve)(&address, size, 0, 0, 0), action);
    const Memory range = own(
        address, [size, free = DRIVER(cuMemAddressFree)](CUdeviceptr start) { free(start, size); });
    CUmemGenericAllocationHandle handle{};
    check(DRIVER(cuMemCreate)(&handle, size, &wanted, 0), action);
    const std::shared_ptr<void> pages(
        nullptr, [handle, release = DRIVER(cuMemRelease)](void*) { release(handle); });
    check(DRIVER(cuMemMap)(address, size, 0, handle, 0), action);
    Memory memory = own(address, [range, pages, size, unmap = DRIVER(cuMemUnmap)](
                                     CUdeviceptr start) { unmap(start, size); });
    const CUmemAccessDesc access{wanted.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    check(DRIVER(cuMemSetAccess)(address, size, &access, 1), action);
    return memory;
  }

  [[nodiscard]] bool has(CUdevice_attribute attribute) const {
    int value = 0;
    return DRIVER(cuDeviceGetAttribute)(&value, attribute, device_) == CUDA_SUCCESS && value != 0;
  }

  // Found once, since copies are timed.
  decltype(&cuMemcpyAsync) copy_ = DRIVER(cuMemcpyAsync);
  decltype(&cuStreamSynchronize) wait_ = DRIVER(cuStreamSynchronize);
  int number_;
  CUdevice device_;
  std::shared_ptr<CUctx_st> context_;
  std::shared_ptr<CUstream_st> stream_;
};

}  // namespace

std::unique_ptr<Gpu> open_gpu(int number) {
  if (const int count = start_driver(); number >= count) {
    throw NoGpu(fmt::format(
        "there is no GPU {}: the CUDA driver finds {}, numbered from 0. Check `nvidia-smi` and "
        "CUDA_VISIBLE_DEVICES.",
        number, count));
  }
  return std::make_unique<CudaGpu>(number);
}

std::vector<std::string> list_gpus() {
  const int count = start_driver();
  int version = 0;
  check(DRIVER(cuDriverGetVersion)(&version), "tell the driver's version");
  std::vector lines{fmt::format("Driver: {}for CUDA {}.{}", driver_is_model() ? "a model, " : "",
                                version / 1000, version % 1000 / 10)};
  for (int number = 0; number < count; ++number) {
    lines.push_back(fmt::format("GPU {}: {}", number, name_of(device_of(number))));
  }
  return lines;
}

}  // namespace adverb::perf
