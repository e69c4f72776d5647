// This program links neither model.
#include <dlfcn.h>
#include <gtest/gtest.h>

#include "tests/model/cuda/model.hpp"

namespace adverb::model::cuda {
namespace {

TEST(CudaLoadedLate, AnswersToTheDriversNameAndTakesControl) {
  ASSERT_NE(dlopen(CUDA_MODEL_PATH, RTLD_NOW), nullptr) << dlerror();
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  ASSERT_NE(library, nullptr);
  Control& gpu = *reinterpret_cast<Control* (*)()>(dlsym(library, "adverb_cuda_model"))();
  auto* init = reinterpret_cast<CUresult (*)(unsigned)>(dlsym(library, "cuInit"));
  gpu.reset({.gpus = 0});
  EXPECT_EQ(init(0), CUDA_ERROR_NO_DEVICE);
  gpu.reset();
  EXPECT_EQ(init(0), CUDA_SUCCESS);
  EXPECT_EQ(gpu.counters().inits, 1U);
}

}  // namespace
}  // namespace adverb::model::cuda
