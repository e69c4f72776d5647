#include "tests/model/cuda/fixture.hpp"
#include "tests/model/rig.hpp"

namespace adverb::model::cuda {
namespace {

struct GpuDirect : Cuda {
  void begin(const Profile& profile = {}) {
    start(profile);
    OK(cuCtxSetFlags(kSyncMemops));
  }

  [[nodiscard]] OwnedMr pin(CUdeviceptr address, size_t size = kChunk) const {
    return OwnedMr(ibv_reg_mr(rig.b->pd.get(), reinterpret_cast<void*>(address), size, kAllRights));
  }

  /// The bytes 1, 2, 3 and 4.
  void write_to(CUdeviceptr address, const OwnedMr& mr) {
    ASSERT_NE(mr, nullptr);
    ibv_send_wr wr = rig.b->as_target(IBV_WR_RDMA_WRITE);
    wr.wr.rdma = {address, mr->rkey};
    ASSERT_EQ(rig.a->post(wr, rig.a->piece(4)), 0);
    ASSERT_EQ(rig.a->next().status, IBV_WC_SUCCESS);
  }

  static void flush() {
    OK(cuFlushGPUDirectRDMAWrites(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
                                  CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER));
  }

  ConnectedRig rig;
};

TEST_F(GpuDirect, MissingFlushIsCaught) {
  begin();
  const CUdeviceptr address = allocate(100);
  write_to(address + 8, pin(address, 100));
  EXPECT_EQ(byte_at(address + 8), 0);
  gpu.launch(nullptr, [&] { EXPECT_EQ(gpu.view(address, 100)[8], std::byte{0}); });
  OK(cuCtxSynchronize());
  EXPECT_EQ(gpu.take(Rule::missing_flush), 2U);
  flush();
  EXPECT_EQ(byte_at(address + 8), 1);
}

TEST_F(GpuDirect, ReadResponseNeedsAFlushToo) {
  begin();
  const CUdeviceptr address = allocate();
  const OwnedMr mr = pin(address);
  ASSERT_EQ(rig.b->post(rig.a->as_target(IBV_WR_RDMA_READ), {address, 4, mr->lkey}), 0);
  ASSERT_EQ(rig.b->next().status, IBV_WC_SUCCESS);
  EXPECT_EQ(byte_at(address), 0);
  EXPECT_EQ(gpu.take(Rule::missing_flush), 1U);
  flush();
  EXPECT_EQ(byte_at(address), 1);
}

TEST_F(GpuDirect, StaleRegistrationIsCaughtAndReachesTheOldMemory) {
  begin(hopper());
  const CUdeviceptr address = allocate();
  const OwnedMr mr = pin(address);
  write_to(address, mr);
  EXPECT_EQ(byte_at(address), 1);
  OK(cuMemFree(address));
  ASSERT_EQ(allocate(), address);
  write_to(address, mr);
  EXPECT_EQ(gpu.take(Rule::stale_registration), 1U);
  EXPECT_EQ(byte_at(address), 0);
}

TEST_F(GpuDirect, InlineSendsAndReceivesAreCaught) {
  begin();
  const CUdeviceptr address = allocate();
  const OwnedMr mr = pin(address);
  ibv_send_wr wr = rig.a->as_target(IBV_WR_RDMA_WRITE);
  wr.send_flags |= IBV_SEND_INLINE;
  EXPECT_EQ(rig.b->post(wr, {address, 4, mr->lkey}), EFAULT);
  EXPECT_EQ(rig.b->receive({address, 4, mr->lkey}), EFAULT);
  EXPECT_EQ(gpu.take(Rule::cpu_access), 2U);
}

TEST_F(GpuDirect, PeermemNeedsItsModuleTheRightMemoryAndRoom) {
  start({.peermem = false});
  EXPECT_EQ(pin(allocate()), nullptr);
  start({.bar_bytes = kChunk});
  CUdeviceptr pooled = 0;
  CUdeviceptr managed = 0;
  OK(cuMemAllocAsync(&pooled, kChunk, nullptr));
  OK(cuMemAllocManaged(&managed, kChunk, CU_MEM_ATTACH_GLOBAL));
  for (const CUdeviceptr address : {pooled, managed, map({create(false)})}) {
    EXPECT_EQ(pin(address), nullptr);
    EXPECT_EQ(errno, EFAULT);
  }
  const OwnedMr all = pin(allocate());
  EXPECT_EQ(gpu.take(Rule::no_sync_memops), 1U);
  EXPECT_EQ(pin(allocate(), 1), nullptr);
  EXPECT_EQ(errno, ENOMEM);
}

TEST_F(GpuDirect, DmabufSpansMappingsAndMustBeLongEnough) {
  begin();
  const CUdeviceptr base = map({create(true), create(true)});
  int fd = -1;
  const auto pin_dmabuf = [&](uint64_t offset, size_t size, uint64_t iova) {
    return OwnedMr(ibv_reg_dmabuf_mr(rig.b->pd.get(), offset, size, iova, fd, kAllRights));
  };
  EXPECT_EQ(pin_dmabuf(0, 0, 0), nullptr);
  EXPECT_EQ(errno, EBADF);
  constexpr auto kType = CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD;
  EXPECT_EQ(cuMemGetHandleForAddressRange(&fd, base + 1, kChunk, kType, 0),
            CUDA_ERROR_INVALID_VALUE);
  OK(cuMemGetHandleForAddressRange(&fd, base, 2 * kChunk, kType, 0));
  EXPECT_EQ(pin_dmabuf(1, 2 * kChunk, base + 1), nullptr);
  EXPECT_EQ(errno, EINVAL);
  EXPECT_EQ(pin_dmabuf(0, kChunk, base + 1), nullptr);
  EXPECT_EQ(rig.fabric.take(model::Rule::bad_registration), 1U);
  const OwnedMr mr = pin_dmabuf(5, kChunk, base + 5);
  close(fd);
  write_to(base + kChunk - 2, mr);
  flush();
  EXPECT_EQ(byte_at(base + kChunk - 1), 2);
  EXPECT_EQ(byte_at(base + kChunk), 3);
}

}  // namespace
}  // namespace adverb::model::cuda
