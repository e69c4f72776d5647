// The names and descriptions of errors. They need no cuInit.
#include "tests/model/cuda/world.hpp"

using namespace adverb::model::cuda;

namespace {

struct Error {
  CUresult code;
  const char* name;
  const char* text;
};

#define ERROR(name, text) \
  Error { CUDA_ERROR_##name, "CUDA_ERROR_" #name, text }
constexpr std::array kErrors = {
    Error{CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
    ERROR(INVALID_VALUE, "invalid argument"),
    ERROR(OUT_OF_MEMORY, "out of memory"),
    ERROR(NOT_INITIALIZED, "initialization error"),
    ERROR(DEINITIALIZED, "driver shutting down"),
    ERROR(STUB_LIBRARY, "CUDA driver is a stub library"),
    ERROR(NO_DEVICE, "no CUDA-capable device is detected"),
    ERROR(INVALID_DEVICE, "invalid device ordinal"),
    ERROR(INVALID_CONTEXT, "invalid device context"),
    ERROR(MAP_FAILED, "mapping of buffer object failed"),
    ERROR(ALREADY_MAPPED, "resource already mapped"),
    ERROR(ECC_UNCORRECTABLE, "uncorrectable ECC error encountered"),
    ERROR(PEER_ACCESS_UNSUPPORTED, "peer access is not supported between these two devices"),
    ERROR(INVALID_PTX, "a PTX JIT compilation failed"),
    ERROR(JIT_COMPILER_NOT_FOUND, "PTX JIT compiler library not found"),
    ERROR(UNSUPPORTED_PTX_VERSION, "the PTX is of an unsupported version"),
    ERROR(OPERATING_SYSTEM, "OS call failed or operation not supported on this OS"),
    ERROR(INVALID_HANDLE, "invalid resource handle"),
    ERROR(NOT_FOUND, "named symbol not found"),
    ERROR(NOT_READY, "device not ready"),
    ERROR(ILLEGAL_ADDRESS, "an illegal memory access was encountered"),
    ERROR(CONTEXT_IS_DESTROYED, "context is destroyed"),
    ERROR(HOST_MEMORY_ALREADY_REGISTERED, "part or all of the range is already mapped"),
    ERROR(HOST_MEMORY_NOT_REGISTERED, "pointer does not correspond to a registered memory region"),
    ERROR(LAUNCH_FAILED, "unspecified launch failure"),
    ERROR(NOT_PERMITTED, "operation not permitted"),
    ERROR(NOT_SUPPORTED, "operation not supported"),
    ERROR(SYSTEM_DRIVER_MISMATCH,
          "system has unsupported display driver / cuda driver combination"),
    ERROR(STREAM_CAPTURE_UNSUPPORTED, "operation not permitted when stream is capturing"),
    ERROR(UNKNOWN, "unknown error"),
};
#undef ERROR

CUresult look_up(CUresult code, const char* Error::* field, const char** out) {
  for (const Error& error : kErrors) {
    if (error.code == code) {
      return give(out, error.*field);
    }
  }
  give(out, nullptr);
  return CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

CUresult cuGetErrorName(CUresult error, const char** out) {
  return enter(__func__, Needs::nothing, [&] { return look_up(error, &Error::name, out); });
}

CUresult cuGetErrorString(CUresult error, const char** out) {
  return enter(__func__, Needs::nothing, [&] { return look_up(error, &Error::text, out); });
}
