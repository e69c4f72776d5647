// Copying and filling, and which of them make the host wait.
#include <algorithm>
#include <cstring>

#include "tests/model/cuda/world.hpp"

using namespace adverb::model::cuda;

namespace {

// One end of a copy.
struct End {
  End(CUdeviceptr start, size_t length)
      : address(start), size(length), pieces(pieces_of(start, length)) {}

  [[nodiscard]] bool pageable() const { return pieces.empty(); }
  [[nodiscard]] bool on_host() const { return pageable() || pieces[0].of->on_host(); }
  [[nodiscard]] bool syncs() const { return !pageable() && syncs_memops(*pieces[0].of); }

  [[nodiscard]] bool allows(CUmemAccess_flags wanted) const {
    if (pageable()) {
      return address != 0 && !on_device(address) && !allocation_at(address);
    }
    return std::ranges::all_of(pieces, [&](const Piece& piece) {
      return piece.of->kind != Kind::mapped ||
             std::ranges::any_of(piece.of->access, [&](auto granted) { return granted >= wanted; });
    });
  }

  // Checks it at the time of the work. Nothing is left of memory that was freed meanwhile.
  [[nodiscard]] std::vector<std::span<std::byte>> use(bool reads) const {
    if (pageable()) {
      return {{reinterpret_cast<std::byte*>(address), size}};
    }
    const std::scoped_lock lock(world().mutex);
    check_use(pieces, "a copy", reads);
    std::vector<std::span<std::byte>> spans;
    for (const Piece& piece : pieces) {
      if (piece.of->freed) {
        return {};
      }
      spans.emplace_back(piece.data(), piece.size);
    }
    return spans;
  }

  CUdeviceptr address;
  size_t size;
  Pieces pieces;
};

void move_bytes(std::vector<std::span<std::byte>> to, std::vector<std::span<std::byte>> from) {
  for (auto target = to.begin(), source = from.begin();
       target != to.end() && source != from.end();) {
    const size_t size = std::min(target->size(), source->size());
    std::memmove(target->data(), source->data(), size);
    *target = target->subspan(size);
    *source = source->subspan(size);
    target += target->empty() ? 1 : 0;
    source += source->empty() ? 1 : 0;
  }
}

void count(const End& to, const End& from) {
  Counters& counters = world().counters;
  ++counters.copies;
  counters.pageable_copies += to.pageable() || from.pageable() ? 1 : 0;
  if (to.on_host() != from.on_host()) {
    (to.on_host() ? counters.bytes_to_host : counters.bytes_to_device) += to.size;
  } else if (!to.on_host()) {
    const bool within = to.pieces[0].of->device == from.pieces[0].of->device;
    (within ? counters.bytes_within_device : counters.bytes_between_devices) += to.size;
  }
}

CUresult copy(CUdeviceptr target, CUdeviceptr source, size_t size, CUstream handle, bool async) {
  std::shared_ptr<Stream> stream;
  if (const CUresult error = find_stream(handle, stream); error != CUDA_SUCCESS || size == 0) {
    return error;
  }
  const End to(target, size);
  const End from(source, size);
  if (!to.allows(CU_MEM_ACCESS_FLAGS_PROT_READWRITE) ||
      !from.allows(CU_MEM_ACCESS_FLAGS_PROT_READ)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  count(to, from);
  bool waits = !async && (to.syncs() || from.syncs());
  std::shared_ptr<Work> work;
  if (from.pageable() && !to.pageable() && to.pieces[0].of->block) {
    // The driver takes the bytes into a buffer of its own, and returns before they arrive.
    await(work_before(*stream));
    const auto* first = reinterpret_cast<const std::byte*>(source);
    work = enqueue(stream, [to, staged = std::vector(first, first + size)]() mutable {
      move_bytes(to.use(false), {staged});
    });
  } else {
    work = enqueue(stream, [to, from] {
      auto sources = from.use(true);
      move_bytes(to.use(false), std::move(sources));
    });
    waits |= to.pageable() || from.pageable() || (to.on_host() && from.on_host()) ||
             (!async && (!to.pieces[0].of->block || !from.pieces[0].of->block));
  }
  if (waits) {
    await({work});
  }
  return CUDA_SUCCESS;
}

}  // namespace

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return enter(__func__, Needs::context, [&] { return copy(to, from, size, nullptr, false); });
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return enter(__func__, Needs::context, [&] { return copy(to, from, size, stream, true); });
}

CUresult cuMemsetD8_v2(CUdeviceptr address, unsigned char value, size_t size) {
  return enter(__func__, Needs::context, [&] {
    if (size == 0) {
      return CUDA_SUCCESS;
    }
    const End to(address, size);
    if (to.pageable() || !to.allows(CU_MEM_ACCESS_FLAGS_PROT_READWRITE)) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    const auto work = enqueue(world().gpus[current_device()].legacy, [to, value] {
      for (const std::span<std::byte> span : to.use(false)) {
        std::memset(span.data(), value, span.size());
      }
    });
    if (to.on_host() || to.syncs()) {
      await({work});
    }
    return CUDA_SUCCESS;
  });
}
