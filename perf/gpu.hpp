#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace adverb::perf {

enum class GpuMemory : std::uint8_t { kDevice, kPool, kVmm, kManaged };
inline constexpr std::array kGpuMemoryNames{"device", "pool", "vmm", "managed"};

/// There is no GPU, no driver or no support in this build, as opposed to a GPU that fails.
class NoGpu : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// One GPU, used as a program of the library's users would: through the driver, on one thread.
/// Every method waits for its work, and throws std::runtime_error if the driver fails.
class Gpu {
 public:
  /// Must not outlive the Gpu.
  using Memory = std::shared_ptr<std::byte>;

  virtual ~Gpu() = default;

  /// "NVIDIA H100 at 0000:17:00.0".
  [[nodiscard]] virtual std::string name() const = 0;
  /// Whether the driver is the tests' model of one.
  [[nodiscard]] virtual bool is_model() const = 0;

  /// Zeroed.
  [[nodiscard]] virtual Memory allocate(GpuMemory kind, std::size_t size) const = 0;
  [[nodiscard]] virtual Memory allocate_pinned(std::size_t size) const = 0;
  /// Either end may be the host's.
  virtual void copy(std::byte* to, const std::byte* from, std::size_t size) const = 0;
};

/// Both load and start the driver, after which a forked child cannot use it. They throw NoGpu.
[[nodiscard]] std::unique_ptr<Gpu> open_gpu(int number);
/// A line on the driver, and one for each GPU.
[[nodiscard]] std::vector<std::string> list_gpus();

}  // namespace adverb::perf
