#pragma once

#include <functional>
#include <thread>

namespace adverb::os {

/// Starts a named thread that takes none of the program's signals. Throws an Error.
[[nodiscard]] std::thread start_thread(const char* name, std::function<void()> body);

}  // namespace adverb::os
