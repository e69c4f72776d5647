// Controls the strict model of the CUDA driver. Link `adverb_with_cuda_model`; the model then
// answers as libcuda.so.1. README.md lists what it checks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <ostream>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#pragma GCC visibility push(default)
#include <cuda.h>

#if CUDA_VERSION < 12010
extern "C" CUresult cuCtxSetFlags(unsigned flags);
#endif

namespace adverb::model::cuda {

/// CU_CTX_SYNC_MEMOPS, which toolkits before 12.1 lack.
constexpr unsigned kSyncMemops = 0x80;

/// A machine. The defaults are those of two Ampere GPUs under the newest driver.
struct Profile {
  int driver_version = 13000;  ///< As cuDriverGetVersion gives it, from 11070.
  int gpus = 2;                ///< Up to 16. With 0, cuInit finds no device.
  /// By ordinal. Beyond its end they are 0000:17:00.0, 0000:27:00.0 and so on. Processes recognize
  /// a GPU by it, and its UUID follows from it.
  std::vector<std::string> bus_ids;
  bool dmabuf = true;
  bool peermem = true;
  uint64_t bar_bytes = uint64_t{64} << 30;  ///< Of each GPU. Cards pin it in pages of 64 KiB.
  /// With NONE, a card's writes stay hidden until they are flushed.
  CUGPUDirectRDMAWritesOrdering write_ordering = CU_GPU_DIRECT_RDMA_WRITES_ORDERING_NONE;
  int flush_options = CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST;
  bool ipc = true;  ///< False: as between containers, exporting works and importing does not.
  bool peer_access = true;
};

inline Profile ampere() { return {}; }
inline Profile hopper() { return {.write_ordering = CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER}; }

/// What the driver or the hardware punishes, or leaves undefined.
enum class Rule {
  missing_flush,
  stale_registration,
  cpu_access,  ///< By the verbs model. Any other access by the CPU is a segmentation fault.
  use_after_free,
  unbalanced_context,
  no_sync_memops,
  kernel_fault,
  leak,
};

struct Violation {
  Rule rule;
  std::string text;
};

inline std::ostream& operator<<(std::ostream& out, const Violation& violation) {
  return out << violation.text;
}

struct Counters {
  // Totals since the last reset.
  uint64_t inits = 0;  ///< Calls of cuInit.
  uint64_t calls = 0;  ///< Of any function of the driver.
  uint64_t contexts_created = 0;
  uint64_t copies = 0;
  uint64_t bytes_to_device = 0;  ///< Managed memory counts as its device's.
  uint64_t bytes_to_host = 0;
  uint64_t bytes_within_device = 0;
  uint64_t bytes_between_devices = 0;
  uint64_t pageable_copies = 0;
  uint64_t kernels = 0;  ///< Launched by cuLaunchKernel.
  uint64_t waits = 0;    ///< Calls that make the host wait for a GPU, if it has work.
  uint64_t flushes = 0;
  uint64_t exports = 0;  ///< Of legacy handles, pools, their pointers, and virtual memory.
  uint64_t opens = 0;    ///< Imports of the same.
  uint64_t dmabuf_exports = 0;
  uint64_t peermem_registrations = 0;
  uint64_t dmabuf_registrations = 0;
  // Alive now.
  uint64_t context_retains = 0;
  uint64_t allocations = 0;  ///< Of every kind: mappings, imports and registered host memory too.
  uint64_t imports = 0;      ///< Those of them that were imported.
  uint64_t reservations = 0;
  uint64_t handles = 0;
  uint64_t pools = 0;
  uint64_t streams = 0;
  uint64_t events = 0;
  uint64_t modules = 0;
  uint64_t bar_bytes = 0;
};

/// Every method is thread-safe. They are virtual for a program that loads the model late.
class Control {
 public:
  /// Drops queued work, every object and every fault, and is as before cuInit again. No thread of
  /// the model is left, so the process may fork. Throws std::invalid_argument for a bad profile.
  virtual void reset(const Profile& profile = {}) = 0;

  /// The violations so far, oldest first.
  [[nodiscard]] virtual std::vector<Violation> violations() = 0;
  /// Removes the violations of a rule that the test broke on purpose, and says how many there were.
  virtual size_t take(Rule rule) = 0;
  /// Resumes and awaits all work. Gives violations(), then what is still alive or pushed.
  [[nodiscard]] virtual std::vector<Violation> finish() = 0;
  [[nodiscard]] virtual Counters counters() = 0;

  /// After `skip` good calls, the next call of `function` fails. "_v2" may be left out.
  virtual void fail_next(std::string_view function, CUresult error, int skip = 0) = 0;

  /// No more work starts, on any stream. Calls that wait for work wait until `resume`.
  virtual void pause() = 0;
  /// The same for the work of cuLaunchKernel alone.
  virtual void pause_kernels() = 0;
  virtual void resume() = 0;
  // The methods that take a stream throw std::invalid_argument where the driver would refuse it.
  virtual void pause(CUstream stream) = 0;
  virtual void resume(CUstream stream) = 0;
  /// While it captures a graph, a stream takes no work and cannot be queried.
  virtual void set_capturing(CUstream stream, bool capturing) = 0;

  /// Queues a kernel. It runs on a thread of the model, and may block without holding up others.
  virtual void launch(CUstream stream, std::function<void()> kernel) = 0;
  /// The bytes as a kernel sees them now, until they are freed. It waits for no work. Throws
  /// std::invalid_argument unless the driver knows them all; in a kernel that is a violation.
  [[nodiscard]] virtual std::span<std::byte> view(CUdeviceptr address, size_t size) = 0;

 protected:
  ~Control() = default;
};

/// For dlsym.
extern "C" Control* adverb_cuda_model();

inline Control& control() { return *adverb_cuda_model(); }

}  // namespace adverb::model::cuda
#pragma GCC visibility pop
