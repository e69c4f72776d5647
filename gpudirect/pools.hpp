#pragma once

#include <optional>

#include "gpudirect/gpu.hpp"
#include "gpudirect/ticket.hpp"

namespace adverb::gpudirect {

/// Held across every call on a pool: exporting one while another is destroyed has crashed drivers.
[[nodiscard]] std::unique_lock<std::mutex> hold_pools();

/// One allocation from a peer's pool. Freeing one of two imports would unmap both, so all contexts
/// and GPUs of this process share one. Any thread may call it.
class PoolMemory {
 public:
  /// Throws an os::Error.
  [[nodiscard]] static std::shared_ptr<PoolMemory> open(const Ticket& ticket, void* descriptor,
                                                        const std::shared_ptr<Gpu>& gpu);

  // These two need a current context, and throw an os::Error.
  void allow(const CUmemAccessDesc& access);
  /// Its first byte, until a matching `leave`.
  [[nodiscard]] CUdeviceptr enter(CUmemPoolPtrExportData handle);
  void leave(const Gpu& gpu) noexcept;

 private:
  CUmemoryPool pool_ = nullptr;
  CUdeviceptr base_ = 0;
  std::size_t users_ = 0;
  std::optional<Cleanup> cleanup_;
};

}  // namespace adverb::gpudirect
