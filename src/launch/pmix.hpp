#pragma once

#include <memory>

#include "launch/exchange.hpp"
#include "launch/pmix_abi.hpp"

namespace adverb::launch {

/// Connects to the PMIx server, or throws an os::Error. The library may call back into the result
/// for as long as the process lives.
[[nodiscard]] std::unique_ptr<Exchange> open_pmix(const pmix::Functions& functions);

}  // namespace adverb::launch
