// Ordinary, managed and pinned memory, and legacy IPC.
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "tests/model/cuda/world.hpp"

using namespace adverb::model::cuda;

namespace {

// Null if there is no memory.
Allocation* allocate_on_host(Kind kind, size_t size) {
  // A child shares the driver's pinned pages with its parent.
  const int sharing = kind == Kind::pinned ? MAP_SHARED : MAP_PRIVATE;
  const Mapped host = map_memory(size, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS);
  const auto base = reinterpret_cast<CUdeviceptr>(host.get());
  return host ? &add({kind, base, size, current_device(), current_device(), nullptr, host})
              : nullptr;
}

Allocation* starting_at(CUdeviceptr address) {
  const auto* found = find_in(world().allocations, address);
  return found != nullptr ? found->get() : nullptr;
}

CUresult release_on_host(void* data, Kind kind, CUresult refusal) {
  Allocation* allocation = starting_at(reinterpret_cast<CUdeviceptr>(data));
  if (allocation == nullptr || allocation->kind != kind) {
    return refusal;
  }
  release(*allocation);
  return CUDA_SUCCESS;
}

Allocation* opened_here(uint64_t serial) {
  for (const auto& [base, allocation] : world().allocations) {
    if (allocation->opens > 0 && allocation->context == current_device() &&
        allocation->block->header().serial == serial) {
      return allocation.get();
    }
  }
  return nullptr;
}

CUresult open_handle(CUdeviceptr* out, const Ticket& ticket, unsigned flags) {
  if (ticket.owner == getpid()) {
    return CUDA_ERROR_INVALID_CONTEXT;
  }
  const auto block = world().profile.ipc ? Block::open(Header::Use::allocation, ticket) : nullptr;
  if (!block) {
    return CUDA_ERROR_INVALID_HANDLE;
  }
  const int device = device_of(*block);
  if (device < 0) {
    return CUDA_ERROR_INVALID_DEVICE;
  }
  if (device != current_device() && (flags == 0 || !world().profile.peer_access)) {
    return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
  }
  Allocation* allocation = opened_here(ticket.serial);
  allocation = allocation != nullptr ? allocation : place(Kind::device, block);
  if (allocation == nullptr) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  allocation->imported = true;
  ++allocation->opens;
  ++world().counters.opens;
  return give(out, allocation->base);
}

}  // namespace

CUresult cuMemAlloc_v2(CUdeviceptr* out, size_t size) {
  return enter(__func__, Needs::context, [&] {
    if (out == nullptr || size == 0) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    const Allocation* allocation = allocate(Kind::device, current_device(), size);
    return allocation != nullptr ? give(out, allocation->base) : CUDA_ERROR_OUT_OF_MEMORY;
  });
}

CUresult cuMemAllocManaged(CUdeviceptr* out, size_t size, unsigned flags) {
  return enter(__func__, Needs::context, [&] {
    if (out == nullptr || size == 0 ||
        (flags != CU_MEM_ATTACH_GLOBAL && flags != CU_MEM_ATTACH_HOST)) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    const Allocation* allocation = allocate_on_host(Kind::managed, size);
    return allocation != nullptr ? give(out, allocation->base) : CUDA_ERROR_OUT_OF_MEMORY;
  });
}

CUresult cuMemFree_v2(CUdeviceptr address) {
  return enter(__func__, Needs::context, [&] {
    if (address == 0) {
      return CUDA_SUCCESS;
    }
    Allocation* allocation = starting_at(address);
    if (allocation == nullptr || allocation->on_host() || allocation->kind == Kind::mapped ||
        allocation->opens > 0 || allocation->freeing) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    release(*allocation);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemHostAlloc(void** out, size_t size, unsigned flags) {
  return enter(__func__, Needs::context, [&] {
    constexpr unsigned kKnown =
        CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;
    if (out == nullptr || size == 0 || (flags & ~kKnown) != 0) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    const Allocation* allocation = allocate_on_host(Kind::pinned, size);
    return allocation != nullptr ? give(out, allocation->host.get()) : CUDA_ERROR_OUT_OF_MEMORY;
  });
}

CUresult cuMemFreeHost(void* data) {
  return enter(__func__, Needs::context,
               [&] { return release_on_host(data, Kind::pinned, CUDA_ERROR_INVALID_VALUE); });
}

CUresult cuMemHostRegister_v2(void* data, size_t size, unsigned /*flags*/) {
  return enter(__func__, Needs::context, [&] {
    const auto base = reinterpret_cast<CUdeviceptr>(data);
    if (base == 0 || base + size <= base || on_device(base)) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    const auto next = world().allocations.lower_bound(base);
    if (allocation_at(base) || (next != world().allocations.end() && next->first < base + size)) {
      return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    }
    add({Kind::registered, base, size, current_device(), current_device()});
    return CUDA_SUCCESS;
  });
}

CUresult cuMemHostUnregister(void* data) {
  return enter(__func__, Needs::context, [&] {
    return release_on_host(data, Kind::registered, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
  });
}

CUresult cuIpcGetMemHandle(CUipcMemHandle* out, CUdeviceptr address) {
  return enter(__func__, Needs::context, [&] {
    const auto allocation = allocation_at(address);
    if (out == nullptr || !allocation || allocation->kind != Kind::device || allocation->imported) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    const Ticket ticket = allocation->block->ticket();
    *out = {};
    std::memcpy(out->reserved, &ticket, sizeof ticket);
    ++world().counters.exports;
    return CUDA_SUCCESS;
  });
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr* out, CUipcMemHandle handle, unsigned flags) {
  return enter(__func__, Needs::context, [&] {
    if (out == nullptr || (flags & ~CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) != 0) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    Ticket ticket{};
    std::memcpy(&ticket, handle.reserved, sizeof ticket);
    return open_handle(out, ticket, flags);
  });
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
  return enter(__func__, Needs::context, [&] {
    Allocation* allocation = starting_at(address);
    if (allocation == nullptr || allocation->opens == 0) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    if (allocation->context != current_device()) {
      return CUDA_ERROR_INVALID_CONTEXT;
    }
    if (--allocation->opens == 0) {
      release(*allocation);
    }
    return CUDA_SUCCESS;
  });
}
