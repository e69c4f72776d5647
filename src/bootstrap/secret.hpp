#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace adverb::bootstrap {

/// A shared secret, with which a side proves itself without showing it.
class Secret {
 public:
  using Proof = std::array<std::uint8_t, 32>;

  /// Loads libsodium. Throws an os::Error if it is missing.
  explicit Secret(std::string_view text);

  [[nodiscard]] Proof prove(std::string_view statement) const;
  /// In constant time.
  [[nodiscard]] bool verifies(const Proof& proof, std::string_view statement) const;

 private:
  using Byte = unsigned char;
  using Length = unsigned long long;

  // crypto_auth and crypto_auth_verify: HMAC-SHA-512-256.
  int (*authenticate_)(Byte* proof, const Byte* text, Length length, const Byte* key) = nullptr;
  int (*verify_)(const Byte* proof, const Byte* text, Length length, const Byte* key) = nullptr;
  std::array<Byte, 32> key_{};
};

}  // namespace adverb::bootstrap
