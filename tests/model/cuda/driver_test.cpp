#include <fcntl.h>
#include <sys/wait.h>

#include <future>

#include "tests/model/cuda/fixture.hpp"

namespace adverb::model::cuda {
namespace {

using CudaDeathTest = Cuda;

uint64_t buffer_id(CUdeviceptr address) {
  uint64_t id = 0;
  OK(cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, address));
  return id;
}

TEST_F(CudaDeathTest, CpuCopyFromDeviceMemoryFaults) {
  start();
  const auto* data = reinterpret_cast<const char*>(allocate());
  volatile char copy = 0;
  EXPECT_DEATH(copy = *data, "");
  EXPECT_EQ(copy, 0);
}

TEST_F(CudaDeathTest, ChildOfAnInitializedProcessGetsErrors) {
  start();
  EXPECT_EXIT(_exit(cuInit(0)), testing::ExitedWithCode(CUDA_ERROR_NOT_INITIALIZED), "");
}

TEST_F(Cuda, CallsNeedInitAndAContext) {
  CUdeviceptr address = 0;
  EXPECT_EQ(cuMemAlloc(&address, 1), CUDA_ERROR_NOT_INITIALIZED);
  OK(cuInit(0));
  EXPECT_EQ(cuMemAlloc(&address, 1), CUDA_ERROR_INVALID_CONTEXT);
  start({.driver_version = 11070});
  EXPECT_EQ(cuCtxSetFlags(0), CUDA_ERROR_NOT_SUPPORTED);
  gpu.fail_next("cuMemAlloc", CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(cuMemAlloc(&address, 1), CUDA_ERROR_OUT_OF_MEMORY);
  OK(cuMemAlloc(&address, 1));
}

TEST_F(Cuda, LeaksAndUnbalancedContextsAreReported) {
  start();
  allocate();
  OK(cuCtxPushCurrent(context));
  EXPECT_EQ(gpu.finish().back().rule, Rule::unbalanced_context);
  OK(cuCtxPopCurrent(nullptr));
  OK(cuCtxPopCurrent(nullptr));
  EXPECT_EQ(gpu.take(Rule::unbalanced_context), 1U);
  OK(cuDevicePrimaryCtxRelease(0));
  EXPECT_EQ(gpu.take(Rule::leak), 1U);
  EXPECT_TRUE(gpu.finish().empty());
}

TEST_F(Cuda, AddressesAreReusedAndBufferIdsAreNot) {
  start();
  const CUdeviceptr first = allocate(100);
  const uint64_t id = buffer_id(first);
  OK(cuMemFree(first));
  EXPECT_EQ(allocate(100), first);
  EXPECT_NE(buffer_id(first), id);
}

TEST_F(Cuda, OnlyOrdinaryMemoryHasALegacyHandleAndOnlyForOthers) {
  start();
  CUdeviceptr pooled = 0;
  CUdeviceptr managed = 0;
  OK(cuMemAllocAsync(&pooled, kChunk, nullptr));
  OK(cuMemAllocManaged(&managed, kChunk, CU_MEM_ATTACH_GLOBAL));
  CUipcMemHandle handle{};
  for (const CUdeviceptr address : {pooled, managed, map({create(true)})}) {
    EXPECT_EQ(cuIpcGetMemHandle(&handle, address), CUDA_ERROR_INVALID_VALUE);
  }
  CUmemPoolPtrExportData data{};
  EXPECT_EQ(cuMemPoolExportPointer(&data, pooled), CUDA_ERROR_INVALID_VALUE);
  int fd = -1;
  EXPECT_EQ(cuMemExportToShareableHandle(&fd, create(false), kFd, 0), CUDA_ERROR_INVALID_VALUE);
  OK(cuIpcGetMemHandle(&handle, allocate()));
  EXPECT_EQ(cuIpcOpenMemHandle(&pooled, handle, 0), CUDA_ERROR_INVALID_CONTEXT);
}

TEST_F(Cuda, CopiesAndViewsSpanMappingsButRangesDoNot) {
  start();
  const CUdeviceptr base = map({create(false), create(false)});
  size_t size = 0;
  OK(cuMemGetAddressRange(nullptr, &size, base));
  EXPECT_EQ(size, kChunk);
  fill(base + kChunk - 1, 2, 7);
  std::array<uint8_t, 4> bytes{};
  OK(cuMemcpy(address_of(bytes.data()), base + kChunk - 2, bytes.size()));
  EXPECT_EQ(bytes, (std::array<uint8_t, 4>{0, 7, 7, 0}));
  EXPECT_EQ(cuMemcpy(address_of(bytes.data()), base + 2 * kChunk - 2, 4), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Cuda, OnlyBlockingStreamsWaitForTheLegacyStream) {
  start();
  CUstream blocking = nullptr;
  CUstream independent = nullptr;
  OK(cuStreamCreate(&blocking, 0));
  OK(cuStreamCreate(&independent, CU_STREAM_NON_BLOCKING));
  const CUdeviceptr source = allocate();
  const CUdeviceptr target = allocate();
  std::promise<void> go;
  gpu.launch(nullptr, [&, gate = go.get_future().share()] {
    gate.wait();
    fill(source, 2, 9);
  });
  OK(cuMemcpyAsync(target, source, 1, blocking));
  OK(cuMemcpyAsync(target + 1, source + 1, 1, independent));
  OK(cuStreamSynchronize(independent));
  EXPECT_EQ(cuStreamQuery(blocking), CUDA_ERROR_NOT_READY);
  go.set_value();
  EXPECT_EQ(byte_at(target), 9);
  EXPECT_EQ(byte_at(target + 1), 0);
  EXPECT_EQ(gpu.counters().bytes_within_device, 2U);
}

TEST_F(Cuda, CopyThatOutlivesItsMemoryIsReported) {
  start();
  const CUdeviceptr source = allocate();
  CUevent event = nullptr;
  OK(cuEventCreate(&event, 0));
  gpu.pause();
  OK(cuMemcpyAsync(allocate(), source, kChunk, nullptr));
  OK(cuEventRecord(event, nullptr));
  EXPECT_EQ(cuEventQuery(event), CUDA_ERROR_NOT_READY);
  OK(cuMemFree(source));
  gpu.resume();
  OK(cuEventSynchronize(event));
  EXPECT_EQ(gpu.take(Rule::use_after_free), 1U);
}

TEST_F(Cuda, AnotherProcessOpensEachKindAndNoticesAFree) {
  struct Offer {
    CUipcMemHandle legacy;
    CUmemPoolPtrExportData pooled;
    int pool_fd;
    int physical_fd;
  } offer{};
  std::array<int, 2> down{};
  std::array<int, 2> up{};
  ASSERT_EQ(pipe(down.data()) | pipe(up.data()), 0);
  const pid_t child = fork();
  char step = 0;
  start();
  if (child == 0) {
    close(down[1]);
    const CUdeviceptr plain = allocate(100);
    CUdeviceptr pooled = 0;
    CUmemoryPool pool = nullptr;
    const CUmemPoolProps properties{CU_MEM_ALLOCATION_TYPE_PINNED, kFd, kFirstGpu};
    OK(cuMemPoolCreate(&pool, &properties));
    OK(cuMemAllocFromPoolAsync(&pooled, 100, pool, nullptr));
    const auto physical = create(true);
    fill(plain, 100, 1);
    fill(pooled, 100, 2);
    fill(map({physical}), 100, 3);
    OK(cuIpcGetMemHandle(&offer.legacy, plain + 50));
    OK(cuMemPoolExportToShareableHandle(&offer.pool_fd, pool, kFd, 0));
    OK(cuMemPoolExportPointer(&offer.pooled, pooled));
    OK(cuMemExportToShareableHandle(&offer.physical_fd, physical, kFd, 0));
    EXPECT_GT(write(up[1], &offer, sizeof offer), 0);
    EXPECT_EQ(read(down[0], &step, 1), 1);
    OK(cuMemFree(plain));
    _exit(HasFailure() ? 1 : 0);
  }
  close(up[1]);
  ASSERT_GT(read(up[0], &offer, sizeof offer), 0);
  const auto take = [&](int fd) {
    const std::string path = "/proc/" + std::to_string(child) + "/fd/" + std::to_string(fd);
    return reinterpret_cast<void*>(static_cast<intptr_t>(open(path.c_str(), O_RDWR)));
  };
  const std::array shared{take(offer.pool_fd), take(offer.physical_fd)};
  CUdeviceptr plain = 0;
  CUdeviceptr pooled = 0;
  CUmemoryPool pool = nullptr;
  CUmemGenericAllocationHandle physical = 0;
  OK(cuIpcOpenMemHandle(&plain, offer.legacy, 0));
  OK(cuMemPoolImportFromShareableHandle(&pool, shared[0], kFd, 0));
  OK(cuMemPoolImportPointer(&pooled, pool, &offer.pooled));
  OK(cuMemImportFromShareableHandle(&physical, shared[1], kFd));
  EXPECT_EQ(byte_at(plain), 1);
  EXPECT_EQ(byte_at(pooled + 99), 2);
  EXPECT_EQ(byte_at(map({physical})), 3);
  EXPECT_EQ(write(down[1], &step, 1), 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  byte_at(plain);
  EXPECT_EQ(gpu.take(Rule::use_after_free), 1U);
  for (void* fd : shared) {
    close(static_cast<int>(address_of(fd)));
  }
  for (const int fd : {down[0], down[1], up[0]}) {
    close(fd);
  }
}

}  // namespace
}  // namespace adverb::model::cuda
