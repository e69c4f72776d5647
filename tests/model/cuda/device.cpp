// Starting the driver, and what it says of its GPUs.
#include <sys/mman.h>

#include <cstdio>
#include <cstring>

#include "tests/model/cuda/world.hpp"
#include "tests/model/gpu_hook.hpp"

namespace adverb::model::cuda {
namespace {

std::string bus_id_of(size_t device) {
  if (device < world().profile.bus_ids.size()) {
    return world().profile.bus_ids[device];
  }
  std::array<char, 16> text{};
  snprintf(text.data(), text.size(), "0000:%02X:00.0", static_cast<uint8_t>(0x17 + 0x10 * device));
  return text.data();
}

CUresult start() {
  if (world().profile.gpus == 0) {
    return CUDA_ERROR_NO_DEVICE;
  }
  if (world().first_address == 0) {
    void* const space = mmap(nullptr, kAddressSpace + kGranularity, PROT_NONE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (space == MAP_FAILED) {
      return CUDA_ERROR_OUT_OF_MEMORY;
    }
    world().first_address = round_up(reinterpret_cast<uintptr_t>(space), kGranularity);
  }
  for (int device = 0; device < world().profile.gpus; ++device) {
    auto* const pool = new_handle<CUmemoryPool>();
    world().pools[pool] = {.device = device, .is_default = true};
    world().gpus.push_back({.bus_id = bus_id_of(device),
                            .default_pool = pool,
                            .legacy = std::make_shared<Stream>(Stream{device, true, true})});
  }
  return CUDA_SUCCESS;
}

bool is_hopper() {
  return world().profile.write_ordering != CU_GPU_DIRECT_RDMA_WRITES_ORDERING_NONE;
}

std::optional<int> attribute_of(CUdevice_attribute attribute) {
  const Profile& profile = world().profile;
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
      return 1;
    case CU_DEVICE_ATTRIBUTE_INTEGRATED:
    case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE:
    case CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS:
    case CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES:
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return 0;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return is_hopper() ? 9 : 8;
    case CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES:
      return CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS:
      return profile.flush_options;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING:
      return profile.write_ordering;
    case CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED:
      return profile.dmabuf ? 1 : 0;
    default:
      return std::nullopt;
  }
}

CUresult about(const char* function, CUdevice device, auto body) {
  return enter(function, Needs::init,
               [&] { return is_device(device) ? body() : CUDA_ERROR_INVALID_DEVICE; });
}

CUresult give_text(char* out, int size, const char* text) {
  if (out == nullptr || size <= 0) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  snprintf(out, size, "%s", text);
  return CUDA_SUCCESS;
}

CUresult give_uuid(const char* function, CUuuid* out, CUdevice device) {
  return about(function, device, [&] {
    CUuuid uuid{};
    world().gpus[device].bus_id.copy(uuid.bytes, sizeof uuid.bytes);
    return give(out, uuid);
  });
}

}  // namespace

bool is_device(int device) { return static_cast<size_t>(device) < world().gpus.size(); }

bool is_device(const CUmemLocation& location) {
  return location.type == CU_MEM_LOCATION_TYPE_DEVICE && is_device(location.id);
}

bool can_reach(int device, int peer) { return device == peer || world().profile.peer_access; }

int device_of(const Block& block) {
  for (int device = 0; is_device(device); ++device) {
    if (world().gpus[device].bus_id == block.header().bus_id.data()) {
      return device;
    }
  }
  return -1;
}

}  // namespace adverb::model::cuda

using namespace adverb::model;
using namespace adverb::model::cuda;

CUresult cuInit(unsigned flags) {
  if (auto* attach = find_loaded<void(GpuHook*)>("libibverbs.so.1", "adverb_model_attach_gpu")) {
    attach(adverb_cuda_model_hook());
  }
  return enter(__func__, Needs::nothing, [&] {
    ++world().counters.inits;
    if (world().forked) {
      return CUDA_ERROR_NOT_INITIALIZED;
    }
    if (flags != 0) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    return world().gpus.empty() ? start() : CUDA_SUCCESS;
  });
}

CUresult cuDriverGetVersion(int* out) {
  return enter(__func__, Needs::nothing, [&] { return give(out, world().profile.driver_version); });
}

CUresult cuDeviceGetCount(int* out) {
  return enter(__func__, Needs::init, [&] { return give(out, world().gpus.size()); });
}

CUresult cuDeviceGet(CUdevice* out, int ordinal) {
  return about(__func__, ordinal, [&] { return give(out, ordinal); });
}

CUresult cuDeviceGetName(char* out, int size, CUdevice device) {
  return about(__func__, device,
               [&] { return give_text(out, size, is_hopper() ? "Model H100" : "Model A100"); });
}

CUresult cuDeviceGetAttribute(int* out, CUdevice_attribute attribute, CUdevice device) {
  return about(__func__, device, [&] {
    const std::optional<int> value = attribute_of(attribute);
    return value ? give(out, *value) : CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult cuDeviceGetPCIBusId(char* out, int size, CUdevice device) {
  return about(__func__, device,
               [&] { return give_text(out, size, world().gpus[device].bus_id.c_str()); });
}

CUresult cuDeviceCanAccessPeer(int* out, CUdevice device, CUdevice peer) {
  return about(__func__, device, [&] {
    return is_device(peer) ? give(out, device != peer && can_reach(device, peer))
                           : CUDA_ERROR_INVALID_DEVICE;
  });
}

// Only one of the two is declared, and which depends on the toolkit.
#undef cuDeviceGetUuid
#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-identifier-naming): the driver's names.
extern "C" CUresult cuDeviceGetUuid(CUuuid* out, CUdevice device) {
  return give_uuid(__func__, out, device);
}

extern "C" CUresult cuDeviceGetUuid_v2(CUuuid* out, CUdevice device) {
  return give_uuid(__func__, out, device);
}
// NOLINTEND(readability-identifier-naming)
#pragma GCC visibility pop
