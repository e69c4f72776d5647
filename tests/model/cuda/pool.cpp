// Stream-ordered pools.
#include <unistd.h>

#include <cstring>

#include "tests/model/cuda/world.hpp"

using namespace adverb::model::cuda;

namespace {

// Without a `handle`, from the default pool of the stream's device.
CUresult allocate_from(CUdeviceptr* out, size_t size, std::optional<CUmemoryPool> handle,
                       CUstream stream_handle) {
  std::shared_ptr<Stream> stream;
  if (const CUresult error = find_stream(stream_handle, stream)) {
    return error;
  }
  auto* const chosen = handle.value_or(world().gpus[stream->device].default_pool);
  const Pool* pool = find_in(world().pools, chosen);
  if (out == nullptr || pool == nullptr || pool->imported) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  if (size == 0) {
    return give(out, 0);
  }
  Allocation* allocation = allocate(Kind::pool, pool->device, size);
  if (allocation == nullptr) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  allocation->pool = chosen;
  if (pool->identity) {
    allocation->block->header().pool = pool->identity->header().serial;
    allocation->block->header().properties.requestedHandleTypes = kByDescriptor;
  }
  return give(out, allocation->base);
}

CUresult add_pool(CUmemoryPool* out, Pool pool) {
  *out = new_handle<CUmemoryPool>();
  world().pools[*out] = std::move(pool);
  return CUDA_SUCCESS;
}

}  // namespace

CUresult cuMemAllocAsync(CUdeviceptr* out, size_t size, CUstream stream) {
  return enter(__func__, Needs::init,
               [&] { return allocate_from(out, size, std::nullopt, stream); });
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* out, size_t size, CUmemoryPool pool,
                                 CUstream stream) {
  return enter(__func__, Needs::init, [&] { return allocate_from(out, size, pool, stream); });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream handle) {
  return enter(__func__, Needs::init, [&] {
    std::shared_ptr<Stream> stream;
    if (const CUresult error = find_stream(handle, stream)) {
      return error;
    }
    const auto allocation = allocation_at(address);
    if (!allocation || allocation->base != address || allocation->freeing ||
        allocation->opens > 0 || allocation->kind > Kind::pool) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    if (work_before(*stream).empty()) {
      release(*allocation);
      return CUDA_SUCCESS;
    }
    allocation->freeing = true;
    enqueue(stream, [allocation] {
      const std::scoped_lock lock(world().mutex);
      if (!allocation->freed) {
        release(*allocation);
      }
    });
    return CUDA_SUCCESS;
  });
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool* out, CUdevice device) {
  return enter(__func__, Needs::init, [&] {
    return is_device(device) ? give(out, world().gpus[device].default_pool)
                             : CUDA_ERROR_INVALID_DEVICE;
  });
}

CUresult cuMemPoolCreate(CUmemoryPool* out, const CUmemPoolProps* properties) {
  return enter(__func__, Needs::init, [&] {
    if (out == nullptr || properties == nullptr || !is_device(properties->location) ||
        properties->allocType != CU_MEM_ALLOCATION_TYPE_PINNED) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    if ((properties->handleTypes & ~kByDescriptor) != 0) {
      return CUDA_ERROR_NOT_SUPPORTED;
    }
    Pool pool{properties->location.id};
    if (properties->handleTypes == kByDescriptor) {
      pool.identity = Block::create(Header::Use::pool, world().gpus[pool.device].bus_id, 0);
      if (!pool.identity) {
        return CUDA_ERROR_OUT_OF_MEMORY;
      }
    }
    return add_pool(out, pool);
  });
}

CUresult cuMemPoolDestroy(CUmemoryPool handle) {
  return enter(__func__, Needs::init, [&] {
    const Pool* pool = find_in(world().pools, handle);
    if (pool == nullptr || pool->is_default) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    world().pools.erase(handle);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemPoolSetAccess(CUmemoryPool handle, const CUmemAccessDesc* list, size_t count) {
  return enter(__func__, Needs::init, [&] {
    const Pool* pool = find_in(world().pools, handle);
    if (pool == nullptr || list == nullptr) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    for (const CUmemAccessDesc& access : std::span(list, count)) {
      if (!is_device(access.location) || !can_reach(access.location.id, pool->device)) {
        return CUDA_ERROR_INVALID_DEVICE;
      }
      if (access.flags == CU_MEM_ACCESS_FLAGS_PROT_READ) {
        return CUDA_ERROR_NOT_SUPPORTED;
      }
    }
    return CUDA_SUCCESS;
  });
}

CUresult cuMemPoolExportToShareableHandle(void* out, CUmemoryPool handle,
                                          CUmemAllocationHandleType type,
                                          unsigned long long flags) {
  return enter(__func__, Needs::init, [&] {
    Pool* pool = find_in(world().pools, handle);
    if (out == nullptr || pool == nullptr || !pool->identity || pool->imported ||
        type != kByDescriptor || flags != 0) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    const int fd = pool->identity->share();
    if (fd < 0) {
      return CUDA_ERROR_OPERATING_SYSTEM;
    }
    pool->exported = true;
    ++world().counters.exports;
    return give(static_cast<int*>(out), fd);
  });
}

CUresult cuMemPoolImportFromShareableHandle(CUmemoryPool* out, void* shared,
                                            CUmemAllocationHandleType type,
                                            unsigned long long flags) {
  return enter(__func__, Needs::init, [&] {
    if (!world().profile.ipc) {
      return CUDA_ERROR_NOT_SUPPORTED;
    }
    const auto identity =
        Block::open(Header::Use::pool, static_cast<int>(reinterpret_cast<intptr_t>(shared)));
    if (out == nullptr || type != kByDescriptor || flags != 0 || !identity ||
        identity->header().owner == getpid()) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    if (device_of(*identity) < 0) {
      return CUDA_ERROR_INVALID_DEVICE;
    }
    ++world().counters.opens;
    return add_pool(out, {.device = device_of(*identity), .identity = identity, .imported = true});
  });
}

CUresult cuMemPoolExportPointer(CUmemPoolPtrExportData* out, CUdeviceptr address) {
  return enter(__func__, Needs::init, [&] {
    const auto allocation = allocation_at(address);
    const Pool* pool = allocation ? find_in(world().pools, allocation->pool) : nullptr;
    if (out == nullptr || pool == nullptr || !pool->exported) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    const Ticket ticket = allocation->block->ticket();
    *out = {};
    std::memcpy(out->reserved, &ticket, sizeof ticket);
    ++world().counters.exports;
    return CUDA_SUCCESS;
  });
}

CUresult cuMemPoolImportPointer(CUdeviceptr* out, CUmemoryPool handle,
                                CUmemPoolPtrExportData* data) {
  return enter(__func__, Needs::init, [&] {
    const Pool* pool = find_in(world().pools, handle);
    if (out == nullptr || data == nullptr || pool == nullptr || !pool->imported) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    Ticket ticket{};
    std::memcpy(&ticket, data->reserved, sizeof ticket);
    const auto block = Block::open(Header::Use::pool_memory, ticket);
    if (!block || block->header().pool != pool->identity->header().serial) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    Allocation* allocation = place(Kind::pool, block);
    if (allocation == nullptr) {
      return CUDA_ERROR_OUT_OF_MEMORY;
    }
    allocation->pool = handle;
    allocation->imported = true;
    ++world().counters.opens;
    return give(out, allocation->base);
  });
}
