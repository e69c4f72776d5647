#pragma once

#include <memory>

#include "bootstrap/secret.hpp"
#include "engine/settings.hpp"

namespace adverb::engine {

/// The secret that the user has set, or null. Throws an os::Error that never quotes it.
[[nodiscard]] std::shared_ptr<const bootstrap::Secret> load_secret(const Settings& settings);

/// The user's own secret file, or null if a secret is set or ADVERB_SECRET is none. This only reads
/// the environment, and leaves the file for when a handshake needs it.
[[nodiscard]] std::shared_ptr<const bootstrap::SecretFile> find_secret_file(
    const Settings& settings);

}  // namespace adverb::engine
