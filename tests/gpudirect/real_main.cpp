// Runs the cases on this machine's driver and GPU.
#include <sys/wait.h>

#include "kernels.hpp"
#include "tests/gpudirect/gpu_suite.hpp"

namespace adverb::conformance {
namespace {

class RealMachine final : public Machine {
 public:
  void load_driver() override {
    if (dlopen("libcuda.so.1", RTLD_NOW) == nullptr) {
      throw std::runtime_error(dlerror());
    }
  }

  void copy(CUstream stream, View to, ConstView from) override {
    constexpr unsigned kBlocks = 64;
    constexpr unsigned kThreads = 256;
    std::array<std::uint64_t, 3> values{address_of(to.data()), address_of(from.data()),
                                        from.size()};
    std::array<void*, 3> arguments{values.data(), &values[1], &values[2]};
    CUDA(cuLaunchKernel, kernels().copy, kBlocks, 1, 1, kThreads, 1, 1, 0, stream, arguments.data(),
         nullptr);
  }

  void spin(CUstream stream, std::uint32_t* word) override {
    void* argument = &word;
    CUDA(cuLaunchKernel, kernels().spin, 1, 1, 1, 1, 1, 1, 0, stream, &argument, nullptr);
  }

 private:
  struct Kernels {
    CUfunction copy = nullptr;
    CUfunction spin = nullptr;
  };

  // Both load at once, because loading one waits for any that runs. They end with their context.
  const Kernels& kernels() {
    CUcontext context = nullptr;
    CUDA(cuCtxGetCurrent, &context);
    const std::lock_guard lock(mutex_);
    Kernels& found = loaded_[context];
    if (found.spin == nullptr) {
      CUmodule module = nullptr;
      CUDA(cuModuleLoadData, &module, kKernels);
      CUDA(cuModuleGetFunction, &found.copy, module, "copy_bytes");
      CUDA(cuModuleGetFunction, &found.spin, module, "spin");
    }
    return found;
  }

  std::mutex mutex_;
  std::map<CUcontext, Kernels> loaded_;
};

// A child counts them, because a process that has started CUDA cannot fork the sides.
int count_gpus() {
  const pid_t child = checked(fork(), "fork");
  if (child == 0) {
    int count = 0;
    if (dlopen("libcuda.so.1", RTLD_NOW) != nullptr && DRIVER(cuInit)(0) == CUDA_SUCCESS) {
      DRIVER(cuDeviceGetCount)(&count);
    }
    _exit(count);
  }
  int status = 0;
  checked(waitpid(child, &status, 0), "waitpid");
  if (!WIFEXITED(status)) {
    throw std::runtime_error("the CUDA driver crashed while it counted the GPUs");
  }
  return WEXITSTATUS(status);
}

class Skipped : public testing::Test {
  void TestBody() override { GTEST_SKIP() << "This needs libcuda.so.1 and a GPU."; }
};

}  // namespace

int gpu_count() {
  static const int kCount = count_gpus();
  return kCount;
}

}  // namespace adverb::conformance

int main(int argc, char** argv) {
  using namespace adverb::conformance;
  testing::InitGoogleTest(&argc, argv);
  for (GpuPath& path : plain_paths([] { return std::make_unique<RealMachine>(); })) {
    // Each case starts CUDA anew, which takes about a second.
    path.brief = !path.target.settings.empty();
    if (gpu_count() > 0) {
      register_path(path);
    } else {
      testing::RegisterTest("RealGpu", path.target.name.c_str(), nullptr, nullptr, __FILE__,
                            __LINE__, [] { return new Skipped; });
    }
  }
  return RUN_ALL_TESTS();
}
