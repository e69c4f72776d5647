// Which memory is at which address.
#include <sys/mman.h>

#include "tests/model/cuda/world.hpp"

namespace adverb::model::cuda {
namespace {

// The driver packs small allocations into shared pages, so they do not start on one.
constexpr size_t kSmall = size_t{1} << 20;
constexpr size_t kSmallAlignment = 512;

}  // namespace

bool on_device(CUdeviceptr address) {
  const CUdeviceptr first = world().first_address;
  return first != 0 && address - first < kAddressSpace;
}

CUdeviceptr take_addresses(size_t size, size_t alignment) {
  if (size > kAddressSpace || alignment > kAddressSpace) {
    return 0;
  }
  CUdeviceptr next = round_up(world().first_address, alignment);
  for (const auto& [start, length] : world().taken) {
    if (next + size <= start) {
      break;
    }
    next = round_up(start + length, alignment);
  }
  if (!on_device(next + size - 1)) {
    return 0;
  }
  world().taken[next] = size;
  return next;
}

Allocation& add(Allocation allocation) {
  allocation.id = ++world().last_id;
  auto& entry = world().allocations[allocation.base];
  entry = std::make_shared<Allocation>(std::move(allocation));
  return *entry;
}

Allocation* place(Kind kind, const std::shared_ptr<Block>& block) {
  const CUdeviceptr start = block ? take_addresses(block->header().size, kGpuPage) : 0;
  if (start == 0) {
    return nullptr;
  }
  const Header& header = block->header();
  return &add(
      {kind, start + header.skew, header.requested, device_of(*block), current_device(), block});
}

Allocation* allocate(Kind kind, int device, size_t size) {
  if (size > kAddressSpace) {
    return nullptr;
  }
  const size_t skew = size < kSmall ? kSmallAlignment : 0;
  const auto block =
      Block::create(kind == Kind::pool ? Header::Use::pool_memory : Header::Use::allocation,
                    world().gpus[device].bus_id, round_up(skew + size, kGpuPage));
  if (block) {
    block->header().skew = skew;
    block->header().requested = size;
  }
  return place(kind, block);
}

void release(Allocation& allocation) {
  allocation.freed = true;
  if (allocation.block && allocation.kind != Kind::mapped) {
    world().taken.erase(allocation.base - allocation.skew());
    if (!allocation.imported) {
      allocation.block->header().freed = true;
    }
  }
  const CUdeviceptr base = allocation.base;
  world().allocations.erase(base);
}

std::shared_ptr<Allocation> allocation_at(CUdeviceptr address) {
  const auto next = world().allocations.upper_bound(address);
  if (next == world().allocations.begin()) {
    return nullptr;
  }
  const auto& allocation = std::prev(next)->second;
  return address - allocation->base < allocation->size ? allocation : nullptr;
}

std::pair<CUdeviceptr, size_t> reservation_at(CUdeviceptr address) {
  for (const auto& [start, size] : world().reservations) {
    if (address - start < size) {
      return {start, size};
    }
  }
  return {};
}

Pieces pieces_of(CUdeviceptr address, size_t size) {
  Pieces pieces;
  while (size > 0) {
    const auto allocation = allocation_at(address);
    if (!allocation || (!pieces.empty() &&
                        (allocation->kind != Kind::mapped || pieces[0].of->kind != Kind::mapped))) {
      return {};
    }
    const size_t part = std::min<size_t>(size, allocation->base + allocation->size - address);
    pieces.push_back({allocation, address, part});
    address += part;
    size -= part;
  }
  return pieces;
}

Mapped map_window(const Pieces& pieces) {
  const size_t lead = pieces[0].offset() % kGpuPage;
  const size_t total = lead + pieces.back().address + pieces.back().size - pieces[0].address;
  Mapped window = map_memory(total, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS);
  if (!window) {
    return nullptr;
  }
  std::byte* next = window.get();
  for (const Piece& piece : pieces) {
    const size_t before = piece.offset() % kGpuPage;
    const auto offset = static_cast<off_t>(Block::kDataOffset + piece.offset() - before);
    if (mmap(next, before + piece.size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
             piece.of->block->fd(), offset) == MAP_FAILED) {
      return nullptr;
    }
    next += before + piece.size;
  }
  return {window, window.get() + lead};
}

void check_use(const Pieces& pieces, const char* user, bool reads) {
  for (const Piece& piece : pieces) {
    if (piece.of->gone()) {
      report(Rule::use_after_free, "%s used %zu bytes at %#llx after %s", user, piece.size,
             piece.address, piece.of->freed ? "they were freed" : "their exporter freed them");
    }
    if (!piece.of->block || !piece.of->block->hides(piece.offset(), piece.size)) {
      continue;
    }
    if (reads) {
      report(Rule::missing_flush,
             "%s read %zu bytes at %#llx that a card wrote; call cuFlushGPUDirectRDMAWrites first",
             user, piece.size, piece.address);
    } else {
      piece.of->block->reveal();  // Or the card's older bytes would win.
    }
  }
}

}  // namespace adverb::model::cuda
