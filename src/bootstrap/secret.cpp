#include "bootstrap/secret.hpp"

#include <fmt/core.h>

#include "os/error.hpp"
#include "os/library.hpp"

namespace adverb::bootstrap {
namespace {

// Loaded only when there is a secret, so that nobody else needs it. These are the sonames of 1.0.19
// and later, and of 1.0.15 to 1.0.18.
os::Library load_sodium() {
  try {
    return os::Library("libsodium.so.26");
  } catch (const os::Error&) {
    return os::Library("libsodium.so.23");
  }
}

const unsigned char* bytes_of(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

}  // namespace

Secret::Secret(std::string_view text) {
  int (*initialise)() = nullptr;
  int (*hash)(Byte* digest, const Byte* text, Length length) = nullptr;
  try {
    const os::Library sodium = load_sodium();
    sodium.require("sodium_init", initialise);
    sodium.require("crypto_hash_sha256", hash);
    sodium.require("crypto_auth", authenticate_);
    sodium.require("crypto_auth_verify", verify_);
  } catch (const os::Error& error) {
    throw os::Error(
        ADV_ERR_BAD_SETTING,
        fmt::format("a secret needs libsodium: {}. Install libsodium23 (Debian, Ubuntu) "
                    "or libsodium (Fedora, RHEL).",
                    error.message()));
  }
  if (initialise() < 0 || hash(key_.data(), bytes_of(text), text.size()) != 0) {
    throw os::Error(ADV_ERR_SYSTEM, "libsodium failed to start.");
  }
}

Secret::Proof Secret::prove(std::string_view statement) const {
  Proof proof{};
  authenticate_(proof.data(), bytes_of(statement), statement.size(), key_.data());
  return proof;
}

bool Secret::verifies(const Proof& proof, std::string_view statement) const {
  return verify_(proof.data(), bytes_of(statement), statement.size(), key_.data()) == 0;
}

}  // namespace adverb::bootstrap
