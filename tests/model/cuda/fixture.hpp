// Raw CUDA programs for the model's own tests.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>

#include "tests/model/cuda/model.hpp"

#define OK(call) EXPECT_EQ(call, CUDA_SUCCESS)

namespace adverb::model::cuda {

constexpr size_t kChunk = size_t{2} << 20;
constexpr auto kFd = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
constexpr CUmemLocation kFirstGpu{CU_MEM_LOCATION_TYPE_DEVICE, 0};

inline CUdeviceptr address_of(const void* data) { return reinterpret_cast<CUdeviceptr>(data); }

/// No violation may be left that a test did not take. The reset frees what the test allocated.
struct Cuda : testing::Test {
  void TearDown() override {
    for (const Violation& violation : gpu.finish()) {
      EXPECT_EQ(violation.rule, Rule::leak) << violation;
    }
    gpu.reset();
  }

  void start(const Profile& profile = {}) {
    gpu.reset(profile);
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
  }

  static CUdeviceptr allocate(size_t size = kChunk) {
    CUdeviceptr address = 0;
    OK(cuMemAlloc(&address, size));
    return address;
  }

  static CUdeviceptr map(const std::vector<CUmemGenericAllocationHandle>& handles) {
    CUdeviceptr address = 0;
    OK(cuMemAddressReserve(&address, handles.size() * kChunk, 0, 0, 0));
    for (size_t i = 0; i < handles.size(); ++i) {
      OK(cuMemMap(address + i * kChunk, kChunk, 0, handles[i], 0));
    }
    const CUmemAccessDesc access{kFirstGpu, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    OK(cuMemSetAccess(address, handles.size() * kChunk, &access, 1));
    return address;
  }

  /// Physical memory that cards and other processes can reach, or neither.
  static CUmemGenericAllocationHandle create(bool open) {
    CUmemAllocationProp properties{CU_MEM_ALLOCATION_TYPE_PINNED,
                                   open ? kFd : CU_MEM_HANDLE_TYPE_NONE, kFirstGpu};
    properties.allocFlags.gpuDirectRDMACapable = open ? 1 : 0;
    CUmemGenericAllocationHandle handle = 0;
    OK(cuMemCreate(&handle, kChunk, &properties, 0));
    return handle;
  }

  static uint8_t byte_at(CUdeviceptr address) {
    uint8_t value = 0xff;
    OK(cuMemcpy(address_of(&value), address, 1));
    return value;
  }

  void fill(CUdeviceptr address, size_t size, uint8_t value) {
    std::ranges::fill(gpu.view(address, size), std::byte{value});
  }

  Control& gpu = control();
  CUcontext context = nullptr;
};

}  // namespace adverb::model::cuda
