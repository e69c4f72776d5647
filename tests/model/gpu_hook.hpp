// How the verbs model reaches the memory of the CUDA model. Neither library needs the other:
// whichever comes second looks the first up by name.
#pragma once

#include <dlfcn.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#pragma GCC visibility push(default)
namespace adverb::model {

/// GPU memory as a card holds it. It outlives the allocation.
class GpuPin {
 public:
  virtual ~GpuPin() = default;
  [[nodiscard]] virtual std::byte* data() const = 0;
  /// To be called before the card reads at `from`, which lies in `data()`.
  virtual void will_read(const std::byte* from, size_t size) = 0;
  virtual void write(std::byte* to, std::span<const std::byte> bytes) = 0;
};

class GpuHook {
 public:
  /// Whether the CPU would fault there. It takes no lock and allocates nothing.
  [[nodiscard]] virtual bool on_device(uint64_t address) const = 0;
  /// Both return an errno. For the host's memory `pin` returns 0 and leaves `out` empty.
  virtual int pin(uint64_t address, size_t size, std::unique_ptr<GpuPin>& out) = 0;
  virtual int pin_dmabuf(int fd, uint64_t offset, size_t size, std::unique_ptr<GpuPin>& out) = 0;
  virtual void report_cpu_access(const char* what) = 0;

 protected:
  ~GpuHook() = default;
};

extern "C" GpuHook* adverb_cuda_model_hook();
extern "C" void adverb_model_attach_gpu(GpuHook* hook);

/// A function of a model that is loaded, or null. The real libraries have no such function.
template <typename Function>
Function* find_loaded(const char* soname, const char* name) {
  void* found = nullptr;
  if (void* library = dlopen(soname, RTLD_LAZY | RTLD_NOLOAD)) {
    found = dlsym(library, name);
    dlclose(library);
  }
  dlerror();  // The program must not find an error that is not its own.
  return reinterpret_cast<Function*>(found);
}

}  // namespace adverb::model
#pragma GCC visibility pop
