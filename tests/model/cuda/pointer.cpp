// What the driver says of a pointer.
#include "tests/model/cuda/world.hpp"

namespace adverb::model::cuda {
namespace {

unsigned handle_types(const Allocation& allocation) {
  return allocation.block ? allocation.block->header().properties.requestedHandleTypes : 0;
}

bool located_on_host(const Allocation& allocation) {
  return allocation.kind == Kind::mapped
             ? allocation.block->header().properties.location.type != CU_MEM_LOCATION_TYPE_DEVICE
             : allocation.on_host();
}

unsigned access_flags(const Allocation& allocation) {
  if (allocation.kind != Kind::mapped) {
    return CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE;
  }
  return allocation.access[current_device() < 0 ? allocation.device : current_device()];
}

// Writes the attribute at its own width. If the memory is not `known`, that is a zero.
CUresult answer(void* out, CUpointer_attribute attribute, CUdeviceptr address,
                const Allocation& memory, bool known) {
  const auto put = [&]<typename T>(T value) {
    return give(static_cast<T*>(out), known ? value : T{});
  };
  const auto put_flag = [&](bool value) { return put(value ? 1U : 0U); };
  const auto range =
      memory.kind == Kind::mapped ? reservation_at(address) : std::pair{memory.base, memory.size};
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return put(context_of(memory.has_context() ? memory.context : -1));
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return put(unsigned{located_on_host(memory) ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE});
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return put(address);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      return put(memory.block ? 0 : address);
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
      return put_flag(memory.sync_memops);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
      return put(memory.id);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return put_flag(memory.kind == Kind::managed);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return put(memory.device);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
      return put_flag(memory.kind == Kind::device && !memory.imported);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return put(range.first);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return put(range.second);
    case CU_POINTER_ATTRIBUTE_MAPPED:
      return put_flag(true);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
      return put(handle_types(memory));
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
      return put_flag(known && rdma_capable(memory));
    case CU_POINTER_ATTRIBUTE_ACCESS_FLAGS:
      return put(access_flags(memory));
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
      return put(memory.pool);
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
      return put(memory.block ? memory.block->header().size : memory.size);
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
      return put(memory.base - memory.skew());
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
      return put(memory.block ? memory.block->header().serial : memory.id);
    default:
      return CUDA_ERROR_INVALID_VALUE;
  }
}

}  // namespace

bool rdma_capable(const Allocation& allocation) {
  return allocation.kind == Kind::mapped
             ? allocation.block->header().properties.allocFlags.gpuDirectRDMACapable != 0
             : allocation.kind == Kind::device && !allocation.imported;
}

bool syncs_memops(const Allocation& allocation) {
  return allocation.sync_memops || (world().gpus[allocation.device].flags & kSyncMemops) != 0;
}

}  // namespace adverb::model::cuda

using namespace adverb::model::cuda;

CUresult cuPointerGetAttribute(void* out, CUpointer_attribute attribute, CUdeviceptr address) {
  return enter(__func__, Needs::init, [&] {
    const auto memory = allocation_at(address);
    if (!memory || (attribute == CU_POINTER_ATTRIBUTE_HOST_POINTER && memory->block)) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    return answer(out, attribute, address, *memory, true);
  });
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** out,
                                CUdeviceptr address) {
  return enter(__func__, Needs::init, [&] {
    if (count == 0 || attributes == nullptr || out == nullptr) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    const auto memory = allocation_at(address);
    const Allocation none{};
    CUresult error = CUDA_SUCCESS;
    for (unsigned i = 0; i < count && error == CUDA_SUCCESS; ++i) {
      error = attributes[i] == CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE
                  ? CUDA_ERROR_INVALID_VALUE
                  : answer(out[i], attributes[i], address, memory ? *memory : none, !!memory);
    }
    return error;
  });
}

CUresult cuPointerSetAttribute(const void* value, CUpointer_attribute attribute,
                               CUdeviceptr address) {
  return enter(__func__, Needs::init, [&] {
    const auto memory = allocation_at(address);
    if (value == nullptr || !memory || attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    if (memory->kind == Kind::mapped) {
      return CUDA_ERROR_NOT_SUPPORTED;
    }
    memory->sync_memops = *static_cast<const unsigned*>(value) != 0;
    return CUDA_SUCCESS;
  });
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr* base, size_t* size, CUdeviceptr address) {
  return enter(__func__, Needs::context, [&] {
    const auto memory = allocation_at(address);
    if (!memory) {
      return CUDA_ERROR_NOT_FOUND;
    }
    give(base, memory->base);
    give(size, memory->size);
    return CUDA_SUCCESS;
  });
}
