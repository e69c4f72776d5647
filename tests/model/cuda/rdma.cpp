// GPUDirect RDMA: what a card can pin, and when a GPU sees what it wrote.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "tests/model/cuda/world.hpp"
#include "tests/model/gpu_hook.hpp"

namespace adverb::model::cuda {
namespace {

// What the file that stands for a dma-buf holds.
struct Dmabuf {
  static constexpr uint64_t kMagic = 0x646d'612d'6275'6600;

  uint64_t magic = kMagic;
  CUdeviceptr address;
  size_t size;
  uint64_t last_id;  // Memory with a later id came after the export.
};

// As pieces_of, but a card's whole pages may reach beyond an ordinary allocation.
Pieces pages_of(CUdeviceptr address, size_t size) {
  const auto next = world().allocations.lower_bound(address / kGpuPage * kGpuPage);
  auto allocation = allocation_at(address);
  allocation = allocation || next == world().allocations.end() ? allocation : next->second;
  if (!allocation || allocation->kind != Kind::device) {
    return pieces_of(address, size);
  }
  const Piece piece{allocation, address, size};
  const size_t room = allocation->block->header().size;
  return piece.offset() < room && size <= room - piece.offset() ? Pieces{piece} : Pieces{};
}

bool can_pin(const Pieces& pieces) {
  return !pieces.empty() && std::ranges::all_of(pieces, [&](const Piece& piece) {
    return rdma_capable(*piece.of) && piece.of->device == pieces[0].of->device;
  });
}

// Pins of the same page share its room in the BAR.
void count_pins(const Pieces& pieces, int change) {
  auto& bar = world().gpus[pieces[0].of->device].bar;
  for (const Piece& piece : pieces) {
    for (size_t page = piece.offset() / kGpuPage; page * kGpuPage < piece.offset() + piece.size;
         ++page) {
      const std::pair key(piece.of->block->header().serial, page);
      if ((bar[key] += change) == 0) {
        bar.erase(key);
      }
    }
  }
}

class Pin final : public GpuPin {
 public:
  Pin(Pieces pieces, Mapped window) : pieces_(std::move(pieces)), window_(std::move(window)) {}
  Pin(const Pin&) = delete;
  Pin& operator=(const Pin&) = delete;

  ~Pin() override {
    const std::scoped_lock lock(world().mutex);
    if (resets_ == world().resets) {
      count_pins(pieces_, -1);
    }
  }

  [[nodiscard]] std::byte* data() const override { return window_.get(); }

  // On PCIe a read never overtakes a write, which is why a loopback READ serves as a flush.
  void will_read(const std::byte* from, size_t size) override {
    visit(from, size, "read", [](const Piece& part, size_t) { part.of->block->reveal(); });
  }

  void write(std::byte* to, std::span<const std::byte> bytes) override {
    visit(to, bytes.size(), "wrote", [&](const Piece& part, size_t done) {
      if (world().profile.write_ordering == CU_GPU_DIRECT_RDMA_WRITES_ORDERING_NONE) {
        part.of->block->hide(part.offset(), bytes.subspan(done, part.size));
      } else {
        std::memmove(part.data(), bytes.data() + done, part.size);
      }
    });
  }

 private:
  void visit(const std::byte* start, size_t size, const char* verb, auto action) const {
    const std::scoped_lock lock(world().mutex);
    const CUdeviceptr first = pieces_[0].address + (start - data());
    for (const Piece& piece : pieces_) {
      const CUdeviceptr low = std::max(first, piece.address);
      const CUdeviceptr high = std::min(first + size, piece.address + piece.size);
      if (low >= high) {
        continue;
      }
      if (piece.of->gone()) {
        report(Rule::stale_registration,
               "a card %s %llu bytes at %#llx through a registration of memory that was freed",
               verb, high - low, low);
      }
      action(Piece{piece.of, low, high - low}, low - first);
    }
  }

  Pieces pieces_;
  Mapped window_;
  uint64_t resets_ = world().resets;
};

int make_pin(const Pieces& pieces, uint64_t& registrations, std::unique_ptr<GpuPin>& out) {
  count_pins(pieces, 1);
  const bool fits =
      world().gpus[pieces[0].of->device].bar.size() * kGpuPage <= world().profile.bar_bytes;
  Mapped window = fits ? map_window(pieces) : nullptr;
  if (!window) {
    count_pins(pieces, -1);
    return ENOMEM;
  }
  const Allocation& first = *pieces[0].of;
  const bool possible =
      first.kind != Kind::mapped || world().profile.driver_version >= kFirstWithContextFlags;
  if (possible && !syncs_memops(first)) {
    report(Rule::no_sync_memops, "the memory at %#llx was registered without SYNC_MEMOPS",
           pieces[0].address);
  }
  ++registrations;
  out = std::make_unique<Pin>(pieces, std::move(window));
  return 0;
}

class Hook final : public GpuHook {
 public:
  [[nodiscard]] bool on_device(uint64_t address) const override { return cuda::on_device(address); }

  int pin(uint64_t address, size_t size, std::unique_ptr<GpuPin>& out) override {
    const std::scoped_lock lock(world().mutex);
    if (!on_device(address)) {
      const auto allocation = allocation_at(address);
      return allocation && allocation->kind == Kind::managed ? EFAULT : 0;
    }
    const Pieces pieces = pages_of(address, size);
    if (!world().profile.peermem || !can_pin(pieces)) {
      return EFAULT;
    }
    return make_pin(pieces, world().counters.peermem_registrations, out);
  }

  int pin_dmabuf(int fd, uint64_t offset, size_t size, std::unique_ptr<GpuPin>& out) override {
    Dmabuf dmabuf{};
    if (pread(fd, &dmabuf, sizeof dmabuf, 0) != sizeof dmabuf || dmabuf.magic != Dmabuf::kMagic ||
        offset > dmabuf.size || size > dmabuf.size - offset) {
      return EINVAL;
    }
    const std::scoped_lock lock(world().mutex);
    const Pieces pieces = pages_of(dmabuf.address + offset, size);
    if (!can_pin(pieces) || std::ranges::any_of(pieces, [&](const Piece& piece) {
          return piece.of->id > dmabuf.last_id;
        })) {
      report(Rule::stale_registration, "a dma-buf of %#llx was registered after a free",
             dmabuf.address);
      return EINVAL;
    }
    return make_pin(pieces, world().counters.dmabuf_registrations, out);
  }

  void report_cpu_access(const char* what) override {
    const std::scoped_lock lock(world().mutex);
    report(Rule::cpu_access, "%s makes the CPU touch a GPU's memory", what);
  }
};

}  // namespace
}  // namespace adverb::model::cuda

using namespace adverb::model::cuda;

adverb::model::GpuHook* adverb::model::adverb_cuda_model_hook() {
  static Hook hook;
  return &hook;
}

CUresult cuMemGetHandleForAddressRange(void* out, CUdeviceptr address, size_t size,
                                       CUmemRangeHandleType type, unsigned long long flags) {
  return enter(__func__, Needs::context, [&] {
    if (!world().profile.dmabuf) {
      return CUDA_ERROR_NOT_SUPPORTED;
    }
    const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
    if (out == nullptr || type != CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD || flags != 0 || size == 0 ||
        address % page != 0 || size % page != 0 || !can_pin(pages_of(address, size))) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    const Dmabuf dmabuf{.address = address, .size = size, .last_id = world().last_id};
    const int fd = memfd_create("dma-buf-model", MFD_CLOEXEC);
    if (pwrite(fd, &dmabuf, sizeof dmabuf, 0) != sizeof dmabuf) {
      close(fd);
      return CUDA_ERROR_OPERATING_SYSTEM;
    }
    ++world().counters.dmabuf_exports;
    return give(static_cast<int*>(out), fd);
  });
}

CUresult cuFlushGPUDirectRDMAWrites(CUflushGPUDirectRDMAWritesTarget target,
                                    CUflushGPUDirectRDMAWritesScope scope) {
  return enter(__func__, Needs::context, [&] {
    if (target != CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX ||
        (scope != CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER &&
         scope != CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES)) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    if ((world().profile.flush_options & CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST) == 0) {
      return CUDA_ERROR_NOT_SUPPORTED;
    }
    for (const auto& [base, allocation] : world().allocations) {
      if (allocation->block && allocation->device == current_device()) {
        allocation->block->reveal();
      }
    }
    ++world().counters.flushes;
    return CUDA_SUCCESS;
  });
}
