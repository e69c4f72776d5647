#include "tools/host/probe.hpp"

namespace adverb::tools {

void probe_cuda(Host& host) {
  (host.live ? *host.live : host.live.emplace()).cuda_trouble =
      "this program was built without the CUDA toolkit";
}

}  // namespace adverb::tools
