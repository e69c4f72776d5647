// Preloaded before the model of the CUDA driver, this makes it the machine that the variable
// MACHINE names. It starts no thread, so the program may still fork.

#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "tests/model/cuda/model.hpp"

namespace {

void print_violations() {
  for (const auto& violation : adverb::model::cuda::control().finish()) {
    std::fprintf(stderr, "%s\n", violation.text.c_str());
  }
}

[[gnu::constructor]] void choose_machine() {
  const char* const name = std::getenv("MACHINE");
  const std::string_view machine = name != nullptr ? name : "";
  adverb::model::cuda::Control& driver = adverb::model::cuda::control();
  driver.reset({.gpus = machine == "no_gpu" ? 0 : 2, .ipc = machine != "no_ipc"});
  if (machine == "broken") {
    driver.fail_next("cuInit", CUDA_ERROR_SYSTEM_DRIVER_MISMATCH);
  } else if (machine == "stub") {
    driver.fail_next("cuInit", CUDA_ERROR_STUB_LIBRARY);
  } else if (machine == "audited") {
    std::atexit(print_violations);
  }
}

}  // namespace
