#include <cuda.h>
#include <fmt/core.h>
#include <strings.h>

#include <array>

#include "os/error.hpp"
#include "os/library.hpp"
#include "tools/host/probe.hpp"

namespace adverb::tools {
namespace {

void ask_driver(Host& host) {
  const os::Library library("libcuda.so.1");
  decltype(&cuInit) start = nullptr;
  decltype(&cuDeviceGet) get = nullptr;
  decltype(&cuDeviceGetPCIBusId) bus_id = nullptr;
  decltype(&cuDeviceGetAttribute) attribute = nullptr;
  library.require("cuInit", start);
  library.require("cuDeviceGet", get);
  library.require("cuDeviceGetPCIBusId", bus_id);
  library.require("cuDeviceGetAttribute", attribute);
  if (const CUresult result = start(0); result != CUDA_SUCCESS) {
    throw os::Error(ADV_ERR_NO_TRANSPORT, fmt::format("the CUDA driver does not start (error {})",
                                                      static_cast<int>(result)));
  }
  CUdevice device{};
  for (int number = 0; get(&device, number) == CUDA_SUCCESS; ++number) {
    std::array<char, 32> address{};
    bus_id(address.data(), static_cast<int>(address.size()) - 1, device);
    const auto has = [&](CUdevice_attribute which) {
      int value = 0;
      return attribute(&value, which, device) == CUDA_SUCCESS && value != 0;
    };
    for (GpuFacts& gpu : host.gpus) {
      if (strcasecmp(gpu.pci.address.c_str(), address.data()) == 0) {
        gpu.rdma = has(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED);
        gpu.dmabuf = has(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED);
      }
    }
  }
}

}  // namespace

void probe_cuda(Host& host) {
  LiveFacts& live = host.live ? *host.live : host.live.emplace();
  try {
    ask_driver(host);
    live.cuda_trouble = "";
  } catch (const os::Error& error) {
    live.cuda_trouble = error.message();
  }
}

}  // namespace adverb::tools
