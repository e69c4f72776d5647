#pragma once

#include <memory>

#include "bootstrap/secret.hpp"
#include "engine/settings.hpp"

namespace adverb::engine {

/// The secret that the settings give or name, or null. Throws an os::Error that never quotes it.
[[nodiscard]] std::shared_ptr<const bootstrap::Secret> load_secret(const Settings& settings);

}  // namespace adverb::engine
