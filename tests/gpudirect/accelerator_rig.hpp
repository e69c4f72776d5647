// A program that uses the model of the CUDA driver, with an accelerator beside it.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <thread>

#include "gpudirect/cuda.hpp"
#include "gpudirect/driver.hpp"
#include "os/clock.hpp"
#include "tests/model/cuda/model.hpp"

namespace adverb::gpudirect {

using Kind = memory::Place::Kind;
using model::cuda::control;

constexpr std::size_t kChunk = std::size_t{2} << 20;
constexpr std::size_t kSize = 2 * kChunk;
constexpr int kNoDevice = memory::Accelerator::kNoDevice;

inline void ok(CUresult result) { check(result, "do as the test asks"); }
inline model::cuda::Counters counters() { return control().counters(); }

/// Expects an error with this code and these words.
inline void expect_error(adv_status code, const char* words, const auto& action) {
  try {
    static_cast<void>(action());
    ADD_FAILURE() << "no error with: " << words;
  } catch (const os::Error& error) {
    EXPECT_EQ(error.code(), code) << error.message();
    EXPECT_NE(error.message().find(words), std::string::npos) << error.message();
  }
}

/// Only a test that fails waits a minute.
inline bool eventually(const auto& condition) {
  const os::Deadline end = os::deadline_after(std::chrono::minutes(1));
  while (!condition() && os::Clock::now() < end) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return condition();
}

inline std::vector<std::byte> pattern(std::size_t size, std::size_t from = 0) {
  std::vector<std::byte> bytes(size);
  std::ranges::generate(bytes, [&] { return static_cast<std::byte>(from++ % 251); });
  return bytes;
}

/// It uses GPU 0. At its end nothing may be left, and no rule broken.
class Program {
 public:
  explicit Program(const model::cuda::Profile& profile = {}, const Options& options = {})
      : gpu(make_accelerator(options, {})) {
    control().reset(profile);
    ok(cuInit(0));
    ok(cuDevicePrimaryCtxRetain(&context, 0));
    ok(cuCtxSetCurrent(context));
  }
  ~Program() {
    gpu.reset();
    free_all();
    CUcontext current = nullptr;
    cuCtxGetCurrent(&current);
    EXPECT_EQ(current, context);
    EXPECT_EQ(counters().contexts_created, 1U);
    cuCtxSetCurrent(nullptr);
    cuDevicePrimaryCtxRelease(0);
    for (const auto& violation : control().finish()) {
      ADD_FAILURE() << violation;
    }
    control().reset();
  }

  /// kSize bytes of the pattern. Virtual memory has two mappings.
  std::byte* allocate(Kind kind, bool exportable = true) {
    const auto types =
        exportable ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : CU_MEM_HANDLE_TYPE_NONE;
    const CUmemLocation location{CU_MEM_LOCATION_TYPE_DEVICE, 0};
    CUdeviceptr address = 0;
    if (kind == Kind::kVirtual) {
      ok(cuMemAddressReserve(&address, kSize + kChunk, 0, 0, 0));
      undo_.emplace_back([=] { cuMemAddressFree(address, kSize + kChunk); });
      map(address, exportable);
      map(address + kChunk, exportable);
      undo_.emplace_back(
          [=] { cuMemUnmap(address, kChunk), cuMemUnmap(address + kChunk, kChunk); });
    } else {
      if (kind == Kind::kPool) {
        const CUmemPoolProps properties{CU_MEM_ALLOCATION_TYPE_PINNED, types, location};
        CUmemoryPool pool = nullptr;
        ok(cuMemPoolCreate(&pool, &properties));
        undo_.emplace_back([=] { cuMemPoolDestroy(pool); });
        ok(cuMemAllocFromPoolAsync(&address, kSize, pool, nullptr));
        ok(cuCtxSynchronize());
      } else {
        ok(kind == Kind::kManaged ? cuMemAllocManaged(&address, kSize, CU_MEM_ATTACH_GLOBAL)
                                  : cuMemAlloc(&address, kSize));
      }
      undo_.emplace_back([=] { cuMemFree(address); });
    }
    static const std::vector<std::byte> kPattern = pattern(kSize);
    ok(cuMemcpy(address, address_of(kPattern.data()), kSize));
    ok(cuCtxSynchronize());
    return bytes_at(address);
  }

  static void map(CUdeviceptr address, bool exportable = true,
                  CUmemLocationType location = CU_MEM_LOCATION_TYPE_DEVICE) {
    CUmemAllocationProp properties{
        CU_MEM_ALLOCATION_TYPE_PINNED,
        exportable ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : CU_MEM_HANDLE_TYPE_NONE,
        {location, 0}};
    properties.allocFlags.gpuDirectRDMACapable = exportable ? 1 : 0;
    CUmemGenericAllocationHandle handle = 0;
    ok(cuMemCreate(&handle, kChunk, &properties, 0));
    ok(cuMemMap(address, kChunk, 0, handle, 0));
    ok(cuMemRelease(handle));
    const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, 0},
                                 CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    ok(cuMemSetAccess(address, kChunk, &access, 1));
  }

  void free_all() {
    for (; !undo_.empty(); undo_.pop_back()) {
      undo_.back()();
    }
  }

  std::vector<std::byte> read(const std::byte* data, std::size_t size, int device = 0) const {
    std::vector<std::byte> bytes(size);
    gpu->copy(device, bytes.data(), data, size)->wait();
    return bytes;
  }
  memory::Offer offer(const std::byte* data, std::size_t size) const {
    return gpu->offer(gpu->place_of(data, size), data, size);
  }

  std::shared_ptr<memory::Accelerator> gpu;
  CUcontext context = nullptr;

 private:
  std::vector<std::function<void()>> undo_;
};

}  // namespace adverb::gpudirect
