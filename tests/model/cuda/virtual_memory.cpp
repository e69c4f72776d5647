// Memory that the program maps itself.
#include <bit>

#include "tests/model/cuda/world.hpp"

using namespace adverb::model::cuda;

namespace {

bool is_whole(size_t size) { return size > 0 && size % kGranularity == 0; }

// CU_MEM_LOCATION_TYPE_HOST_NUMA, which toolkits before 12.2 lack. There is one node.
bool is_host(const CUmemLocation& location) {
  return static_cast<int>(location.type) == 3 && location.id == 0;
}

bool is_valid(const CUmemAllocationProp* properties) {
  return properties != nullptr && properties->type == CU_MEM_ALLOCATION_TYPE_PINNED &&
         (is_device(properties->location) || is_host(properties->location));
}

bool is_unmapped(CUdeviceptr address, size_t size) {
  const auto next = world().allocations.lower_bound(address);
  return !allocation_at(address) &&
         (next == world().allocations.end() || next->first >= address + size);
}

// Empty unless the range consists of whole mappings.
Pieces mappings_of(CUdeviceptr address, size_t size) {
  Pieces pieces = pieces_of(address, size);
  for (const Piece& piece : pieces) {
    if (piece.of->kind != Kind::mapped || piece.size != piece.of->size) {
      return {};
    }
  }
  return pieces;
}

CUresult add_handle(CUmemGenericAllocationHandle* out, Physical physical) {
  *out = ++world().last_id;
  world().handles[*out] = std::move(physical);
  return CUDA_SUCCESS;
}

}  // namespace

CUresult cuMemGetAllocationGranularity(size_t* out, const CUmemAllocationProp* properties,
                                       CUmemAllocationGranularity_flags /*option*/) {
  return enter(__func__, Needs::init, [&] {
    return is_valid(properties) ? give(out, kGranularity) : CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult cuMemAddressReserve(CUdeviceptr* out, size_t size, size_t alignment, CUdeviceptr /*hint*/,
                             unsigned long long flags) {
  return enter(__func__, Needs::init, [&] {
    if (out == nullptr || !is_whole(size) || std::popcount(alignment) > 1 || flags != 0) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    const CUdeviceptr start = take_addresses(size, std::max(alignment, kGranularity));
    if (start == 0) {
      return CUDA_ERROR_OUT_OF_MEMORY;
    }
    world().reservations[start] = size;
    return give(out, start);
  });
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size) {
  return enter(__func__, Needs::init, [&] {
    const size_t* reserved = find_in(world().reservations, address);
    if (reserved == nullptr || *reserved != size || !is_unmapped(address, size)) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    world().reservations.erase(address);
    world().taken.erase(address);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* out, size_t size,
                     const CUmemAllocationProp* properties, unsigned long long flags) {
  return enter(__func__, Needs::init, [&] {
    if (out == nullptr || !is_whole(size) || !is_valid(properties) || flags != 0) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    if ((properties->requestedHandleTypes & ~kByDescriptor) != 0) {
      return CUDA_ERROR_NOT_SUPPORTED;
    }
    const std::string& bus_id = world().gpus[properties->location.id].bus_id;
    const auto block =
        size <= kAddressSpace ? Block::create(Header::Use::physical, bus_id, size) : nullptr;
    if (!block) {
      return CUDA_ERROR_OUT_OF_MEMORY;
    }
    block->header().properties = *properties;
    return add_handle(out, {block, 1});
  });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  return enter(__func__, Needs::init, [&] {
    Physical* physical = find_in(world().handles, handle);
    if (physical == nullptr) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    if (--physical->references == 0) {
      world().handles.erase(handle);
    }
    return CUDA_SUCCESS;
  });
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
  return enter(__func__, Needs::init, [&] {
    const Physical* physical = find_in(world().handles, handle);
    const auto [start, reserved] = reservation_at(address);
    if (physical == nullptr || flags != 0 || !is_whole(size) || !is_whole(address) ||
        reserved == 0 || size > start + reserved - address || !is_unmapped(address, size) ||
        size > physical->block->header().size) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    if (offset != 0 || size != physical->block->header().size) {
      return CUDA_ERROR_NOT_SUPPORTED;
    }
    Allocation& mapping =
        add({Kind::mapped, address, size, device_of(*physical->block), -1, physical->block});
    mapping.handle = handle;
    mapping.imported = physical->imported;
    return CUDA_SUCCESS;
  });
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
  return enter(__func__, Needs::init, [&] {
    const Pieces mappings = mappings_of(address, size);
    for (const Piece& mapping : mappings) {
      release(*mapping.of);
    }
    return mappings.empty() ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
  });
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc* list,
                        size_t count) {
  return enter(__func__, Needs::init, [&] {
    const Pieces mappings = mappings_of(address, size);
    if (mappings.empty() || list == nullptr || count == 0) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    for (const Piece& mapping : mappings) {
      for (const CUmemAccessDesc& access : std::span(list, count)) {
        if (!is_device(access.location) || !can_reach(access.location.id, mapping.of->device)) {
          return CUDA_ERROR_INVALID_DEVICE;
        }
        mapping.of->access[access.location.id] = access.flags;
      }
    }
    return CUDA_SUCCESS;
  });
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* out, void* address) {
  return enter(__func__, Needs::init, [&] {
    const auto mapping = allocation_at(reinterpret_cast<CUdeviceptr>(address));
    if (out == nullptr || !mapping || mapping->kind != Kind::mapped) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    Physical& physical = world().handles[mapping->handle];
    physical = {mapping->block, physical.references + 1, mapping->imported};
    return give(out, mapping->handle);
  });
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp* out,
                                                CUmemGenericAllocationHandle handle) {
  return enter(__func__, Needs::init, [&] {
    const Physical* physical = find_in(world().handles, handle);
    if (physical == nullptr) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    CUmemAllocationProp properties = physical->block->header().properties;
    properties.location.id = device_of(*physical->block);
    return give(out, properties);
  });
}

CUresult cuMemExportToShareableHandle(void* out, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags) {
  return enter(__func__, Needs::init, [&] {
    const Physical* physical = find_in(world().handles, handle);
    if (out == nullptr || physical == nullptr || flags != 0 || type != kByDescriptor ||
        physical->block->header().properties.requestedHandleTypes != type) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    const int fd = physical->block->share();
    if (fd < 0) {
      return CUDA_ERROR_OPERATING_SYSTEM;
    }
    ++world().counters.exports;
    return give(static_cast<int*>(out), fd);
  });
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* out, void* shared,
                                        CUmemAllocationHandleType type) {
  return enter(__func__, Needs::init, [&] {
    if (!world().profile.ipc) {
      return CUDA_ERROR_NOT_SUPPORTED;
    }
    const auto block =
        Block::open(Header::Use::physical, static_cast<int>(reinterpret_cast<intptr_t>(shared)));
    if (out == nullptr || type != kByDescriptor || !block) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    if (device_of(*block) < 0) {
      return CUDA_ERROR_INVALID_DEVICE;
    }
    ++world().counters.opens;
    return add_handle(out, {block, 1, true});
  });
}
