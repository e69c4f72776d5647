#include "protocol/remote_key.hpp"

#include <fmt/core.h>

#include <bit>
#include <span>

#include "os/error.hpp"

namespace adverb::protocol {
namespace {

constexpr std::uint32_t kMagic = 0x4b564100;  // "\0AVK"; the low byte is the version.
constexpr std::uint32_t kVersion = 1;

// Each step is one-to-one, so no change within a single word goes unseen.
std::uint64_t checksum_of(const adv_key& bytes) {
  std::uint64_t sum = kMagic;
  for (const std::uint64_t word :
       std::span(bytes.opaque).first<std::size(adv_key{}.opaque) - 1>()) {
    sum = std::rotl((sum ^ word) * 0x9e3779b97f4a7c15, 29);
  }
  return sum;
}

}  // namespace

RemoteKey RemoteKey::unpack(const adv_key& bytes) {
  const auto key = std::bit_cast<RemoteKey>(bytes);
  if ((key.format & ~0xffU) != kMagic || key.checksum != checksum_of(bytes)) {
    throw os::Error(ADV_ERR_ACCESS,
                    fmt::format("the key is damaged, or is not a key. Pass all {} bytes that "
                                "adv_expose gave, unchanged.",
                                sizeof bytes));
  }
  if (key.format != (kMagic | kVersion)) {
    throw os::Error(ADV_ERR_ACCESS,
                    fmt::format("the key has format {}, and this library reads format {}. Use one "
                                "version of Adverb on both sides.",
                                key.format & 0xff, kVersion));
  }
  return key;
}

adv_key RemoteKey::pack() const noexcept {
  RemoteKey sealed = *this;
  sealed.format = kMagic | kVersion;
  sealed.checksum = checksum_of(std::bit_cast<adv_key>(sealed));
  return std::bit_cast<adv_key>(sealed);
}

std::optional<std::uint32_t> RemoteKey::key_in(std::uint32_t domain) const noexcept {
  for (const Rail& rail : rails) {
    if (rail.domain == domain && domain != 0) {
      return rail.key;
    }
  }
  return std::nullopt;
}

}  // namespace adverb::protocol
