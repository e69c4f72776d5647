#include "tests/model/cuda/fixture.hpp"
#include "tests/model/rig.hpp"

namespace adverb::model::cuda {
namespace {

constexpr const char* kIncrement = R"(.version 7.7
.target sm_52
.address_size 64
.visible .entry increment(.param .u64 word) {
  .reg .pred %p;
  .reg .b32 %value;
  .reg .b64 %word;
  ld.param.u64 %word, [word];
  ld.global.u32 %value, [%word];  // A comment.
  add.u32 %value, %value, 1;
  st.global.u32 [%word], %value;
})";

struct Modules : Cuda {
  CUresult load(std::string_view old = "", std::string_view changed = "") {
    std::string text = kIncrement;
    text.replace(text.find(old), old.size(), changed);
    const CUresult result = cuModuleLoadData(&loaded, text.c_str());
    return result != CUDA_SUCCESS ? result : cuModuleGetFunction(&kernel, loaded, "increment");
  }

  CUresult launch(CUdeviceptr word, unsigned threads = 1) const {
    void* argument = &word;
    return cuLaunchKernel(kernel, 1, 1, 1, threads, 1, 1, 0, nullptr, &argument, nullptr);
  }

  size_t broken_by(CUdeviceptr word, Rule rule) {
    OK(launch(word));
    OK(cuCtxSynchronize());
    return gpu.take(rule);
  }

  CUmodule loaded = nullptr;
  CUfunction kernel = nullptr;
};

TEST_F(Modules, KernelRunsLaterOnItsStream) {
  start();
  OK(load());
  const CUdeviceptr word = allocate();
  gpu.pause();
  OK(launch(word));
  EXPECT_EQ(gpu.view(word, 1)[0], std::byte{0});
  gpu.resume();
  EXPECT_EQ(byte_at(word), 1);
  EXPECT_EQ(launch(word, 1025), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(gpu.counters().kernels, 1U);
  EXPECT_EQ(gpu.counters().modules, 1U);
  OK(cuModuleUnload(loaded));
  EXPECT_EQ(launch(word), CUDA_ERROR_INVALID_HANDLE);
}

TEST_F(Modules, UnknownOrNewerPtxIsRefused) {
  start({.driver_version = 11070});
  OK(load());
  EXPECT_EQ(load("7.7", "7.8"), CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
  EXPECT_EQ(load("sm_52", "sm_90"), CUDA_ERROR_INVALID_PTX);
  EXPECT_EQ(load("increment", "other"), CUDA_ERROR_NOT_FOUND);
  for (const auto& [old, changed] : {std::pair{"add.u32", "add.f32"},
                                     {", 1;", ";"},
                                     {", 1;", ", 010;"},
                                     {"[%word]", "[%other]"},
                                     {"add.", "bra NOWHERE; add."},
                                     {"}", ""}}) {
    EXPECT_EQ(load(old, changed), CUDA_ERROR_INVALID_PTX) << changed;
    EXPECT_EQ(gpu.take(Rule::kernel_fault), 1U);
  }
}

TEST_F(Modules, BadAccessIsCaught) {
  start();
  OK(load());
  const CUdeviceptr word = allocate(6);
  const uint32_t pageable = 0;
  for (const CUdeviceptr bad : {word + 2, word + 4, word + 8, address_of(&pageable)}) {
    EXPECT_EQ(broken_by(bad, Rule::kernel_fault), 1U);
  }
  CUcontext other = nullptr;
  OK(cuDevicePrimaryCtxRetain(&other, 1));
  OK(cuCtxPushCurrent(other));
  const CUdeviceptr far = allocate();
  EXPECT_EQ(launch(far), CUDA_ERROR_INVALID_HANDLE);
  OK(cuCtxPopCurrent(&other));
  EXPECT_EQ(broken_by(far, Rule::kernel_fault), 1U);
  OK(load("add.", "@%p add."));
  EXPECT_EQ(broken_by(word, Rule::kernel_fault), 1U);
}

TEST_F(Modules, EarlyFreeAndUnloadAreCaught) {
  start();
  OK(load());
  const CUdeviceptr word = allocate();
  gpu.pause();
  OK(launch(word));
  OK(cuMemFree(word));
  OK(cuModuleUnload(loaded));
  ASSERT_EQ(allocate(), word);
  gpu.resume();
  EXPECT_EQ(byte_at(word), 0);
  EXPECT_EQ(gpu.take(Rule::use_after_free), 2U);
  EXPECT_EQ(gpu.take(Rule::kernel_fault), 1U);
}

TEST_F(Modules, MissingFlushIsCaughtWhereTheKernelReads) {
  start();
  OK(cuCtxSetFlags(kSyncMemops));
  OK(load());
  const CUdeviceptr word = allocate();
  ConnectedRig rig;
  const OwnedMr mr(ibv_reg_mr(rig.b->pd.get(), reinterpret_cast<void*>(word), kChunk, kAllRights));
  ASSERT_NE(mr, nullptr);
  ASSERT_EQ(rig.b->post(rig.a->as_target(IBV_WR_RDMA_READ), {word, 4, mr->lkey}), 0);
  ASSERT_EQ(rig.b->next().status, IBV_WC_SUCCESS);
  EXPECT_EQ(broken_by(word + 4, Rule::missing_flush), 0U);
  EXPECT_EQ(broken_by(word, Rule::missing_flush), 1U);
}

}  // namespace
}  // namespace adverb::model::cuda
