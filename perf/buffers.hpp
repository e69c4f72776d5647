#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <span>
#include <string>

#include "adverb/context.hpp"
#include "perf/options.hpp"

namespace adverb::perf {

/// How the messages of one size lie in memory. Under --check it is the same on both sides.
struct Layout {
  Layout(const Options& options, std::uint64_t message_size);

  /// Where message `number` lies. Messages take the buffers in turn.
  [[nodiscard]] std::uint64_t offset(std::uint64_t number) const {
    return buffers == 1 ? 0 : number % buffers * stride;
  }
  [[nodiscard]] std::uint64_t bytes() const { return buffers * stride; }

  std::uint64_t size;
  std::uint64_t stride;  ///< Never 0.
  std::uint64_t buffers;
  /// Operations in flight on all connections: under --check, no more than there are buffers.
  std::uint64_t depth;
};

/// One side's memory for a whole run: zeroed, resident, and registered if it can be. With -b,
/// each direction has half of it.
class Buffers {
 public:
  /// On `gpu`, unless that is null. Throws if there is too little memory.
  Buffers(const Context& context, const Options& options, const Gpu* gpu);

  /// If it is not null, the CPU must not touch the bytes.
  [[nodiscard]] const Gpu* gpu() const { return gpu_; }
  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }
  /// Null for plain memory.
  [[nodiscard]] adv_region* region() const { return region_.handle(); }
  /// Why it is plain memory, or empty.
  [[nodiscard]] const std::string& why_plain() const { return why_plain_; }

 private:
  void place_on_host(const Context& context, std::uint64_t size);
  void place_on_gpu(const Context& context, GpuMemory kind, std::uint64_t size);

  const Gpu* gpu_;
  Gpu::Memory on_gpu_;
  Region region_;
  std::unique_ptr<std::byte, decltype(&std::free)> plain_{nullptr, &std::free};
  std::span<std::byte> bytes_;
  std::string why_plain_;
};

}  // namespace adverb::perf
