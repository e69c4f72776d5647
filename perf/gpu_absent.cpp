// For a build without the CUDA toolkit.

#include "perf/gpu.hpp"

namespace adverb::perf {
namespace {

constexpr const char* kAbsent =
    "this program was built without the CUDA toolkit. Install CUDA 11.7 or later, and build it "
    "again with -DADVERB_CUDA=ON.";

}  // namespace

std::unique_ptr<Gpu> open_gpu(int /*number*/) { throw NoGpu(kAbsent); }

std::vector<std::string> list_gpus() { throw NoGpu(kAbsent); }

}  // namespace adverb::perf
