#include "bootstrap/secret.hpp"

#include <sodium.h>

#include "os/error.hpp"
#include "os/fork.hpp"

namespace adverb::bootstrap {
namespace {

static_assert(sizeof(Secret::Proof) == crypto_auth_BYTES);

const unsigned char* bytes_of(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

}  // namespace

Secret::Secret(std::string_view text) {
  static_assert(sizeof key_ == crypto_auth_KEYBYTES);
  // sodium_init takes a lock, which a forked child must not inherit held.
  if (const auto lock = os::hold_fork(); sodium_init() < 0) {
    throw os::Error(ADV_ERR_SYSTEM, "libsodium failed to start.");
  }
  crypto_hash_sha256(key_.data(), bytes_of(text), text.size());
}

Secret::Proof Secret::prove(std::string_view statement) const {
  Proof proof{};
  crypto_auth(proof.data(), bytes_of(statement), statement.size(), key_.data());
  return proof;
}

bool Secret::verifies(const Proof& proof, std::string_view statement) const {
  return crypto_auth_verify(proof.data(), bytes_of(statement), statement.size(), key_.data()) == 0;
}

}  // namespace adverb::bootstrap
