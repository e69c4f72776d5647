// The tests call the driver without linking it, so that they start on a machine that has none.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace adverb::conformance {

/// The driver must be loaded.
inline void* driver_symbol(const char* name) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  void* const symbol = library != nullptr ? dlsym(library, name) : nullptr;
  if (symbol == nullptr) {
    throw std::runtime_error(std::string("no CUDA driver with ") + name + " is loaded");
  }
  return symbol;
}

inline void require(CUresult result, const char* call) {
  if (result != CUDA_SUCCESS) {
    throw std::runtime_error(std::string(call) + " gave CUDA error " + std::to_string(result));
  }
}

inline CUdeviceptr address_of(const void* data) { return reinterpret_cast<CUdeviceptr>(data); }

}  // namespace adverb::conformance

// The second step lets cuda.h add the function's version to its name.
#define DRIVER_NAME(function) #function
#define DRIVER(function) \
  reinterpret_cast<decltype(&(function))>(driver_symbol(DRIVER_NAME(function)))
/// Throws if the call fails.
#define CUDA(function, ...) require(DRIVER(function)(__VA_ARGS__), #function)
