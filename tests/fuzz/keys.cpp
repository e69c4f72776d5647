// The input is a key's bytes and then an extent. A key is refused, or survives packing unchanged;
// and its owner gives access to no byte outside it.

#include <cstring>
#include <optional>

#include "protocol/exposures.hpp"
#include "tests/fuzz/target.hpp"

namespace adverb::fuzz {
namespace {

using protocol::RemoteKey;

struct Input {
  adv_key bytes;
  protocol::Extent extent;
};

std::optional<RemoteKey> unpacked(const adv_key& bytes) {
  try {
    const RemoteKey key = RemoteKey::unpack(bytes);
    const adv_key again = key.pack();
    require(std::memcmp(&again, &bytes, sizeof bytes) == 0);
    return key;
  } catch (const os::Error& error) {
    require(error.code() == ADV_ERR_ACCESS, error.message());
    require_readable(error);
    return std::nullopt;
  }
}

void check_bounds(RemoteKey key, protocol::Extent extent) {
  std::vector<std::byte> memory(1 + (key.size % 4096));
  key.address = reinterpret_cast<std::uintptr_t>(memory.data());
  key.size = memory.size();
  protocol::Exposures exposures;
  require(exposures.add(key, {}).empty());
  const bool inside = __uint128_t{extent.offset} + extent.size <= memory.size();
  for (const std::uint32_t right : {ADV_RIGHT_READ, ADV_RIGHT_WRITE, ADV_RIGHT_ATOMIC}) {
    const bool permitted = inside && (key.rights & right) != 0;
    require(exposures.find(key.id, extent, right).data ==
            (permitted ? memory.data() + extent.offset : nullptr));
    require(exposures.find(key.id ^ 1, extent, right).data == nullptr);
  }
}

}  // namespace

bool run(std::string_view input) {
  Input given{};
  input.copy(reinterpret_cast<char*>(&given), sizeof given);

  // A fuzzer cannot guess the checksum, so the same fields are also tried with the right one.
  adv_key sealed = std::bit_cast<RemoteKey>(given.bytes).pack();
  const RemoteKey key = unpacked(sealed).value();
  require(!key.key_in(0));
  check_bounds(key, given.extent);

  sealed.opaque[given.extent.offset % std::size(sealed.opaque)] ^= given.extent.size;
  require(unpacked(sealed).has_value() == (given.extent.size == 0));
  return unpacked(given.bytes).has_value();
}

std::vector<std::string> seeds() {
  const RemoteKey key{.rights = ADV_RIGHT_READ, .id = 7, .size = 99, .rails = {{{1, 2}}}};
  const Input input{key.pack(), {.offset = 90, .size = 10}};
  return {std::string(reinterpret_cast<const char*>(&input), sizeof input)};
}

}  // namespace adverb::fuzz
