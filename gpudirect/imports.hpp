#pragma once

#include "gpudirect/gpu.hpp"
#include "gpudirect/pools.hpp"
#include "gpudirect/shelf.hpp"
#include "gpudirect/ticket.hpp"

namespace adverb::gpudirect {

class Import;

/// As Accelerator::open, for a ticket that has been read.
[[nodiscard]] memory::Accelerator::Opened open_ticket(Shelf<Import>& imports, Gpus& gpus,
                                                      const Ticket& ticket,
                                                      const os::Descriptor& descriptor, int device);

/// One whole allocation of another process's, mapped here. Any thread may call it.
class Import {
 public:
  /// `gpu` is null for a slot on the host that no GPU will read. Throws an os::Error.
  Import(const Ticket& offered, const os::Descriptor& descriptor, std::shared_ptr<Gpu> gpu);

  /// Its first byte, until a matching `leave`. Throws an os::Error.
  [[nodiscard]] CUdeviceptr enter();
  void leave() noexcept;

  /// Whether it is what `other` offers, for `gpu`.
  [[nodiscard]] bool serves(const Ticket& other, const Gpu* gpu) const noexcept;
  [[nodiscard]] std::uint64_t owner() const noexcept { return ticket_.process; }
  /// Whether its owner must have freed it to offer `other`.
  [[nodiscard]] bool replaced_by(const Ticket& other) const noexcept;

 private:
  void map_virtual(void* descriptor);
  void check_extent(CUdeviceptr base) const;
  void at_end(std::function<void()> work);
  [[nodiscard]] CUmemAccessDesc access() const noexcept;

  // Undoes the steps of mapping, last first, even if the constructor throws.
  struct Steps : std::vector<std::unique_ptr<Cleanup>> {
    ~Steps() {
      while (!empty()) {
        pop_back();
      }
    }
  };

  Ticket ticket_;
  std::shared_ptr<Gpu> gpu_;
  const unsigned generation_ = os::fork_generation;
  os::Mapping on_host_;
  Steps steps_;
  std::shared_ptr<PoolMemory> pooled_;
  CUdeviceptr base_ = 0;
};

}  // namespace adverb::gpudirect
