#pragma once

#include <chrono>

namespace adverb::collective {

/// How often groups look after collectives that wait, and after peers that have not connected.
inline constexpr std::chrono::milliseconds kTick{200};

}  // namespace adverb::collective
