#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "topology/address.hpp"

namespace adverb::tools {

/// A random permutation of 64-bit words, in which two words share as many leading bits as before.
/// Its key is a coin for each prefix, tossed when first needed.
class Scrambler {
 public:
  /// The first `length` bits of `word`.
  struct Prefix {
    std::uint64_t word;
    int length;
  };

  /// No word enters or leaves one of the prefixes `fixed`.
  Scrambler(std::initializer_list<Prefix> fixed) : fixed_(fixed) {}

  [[nodiscard]] std::uint64_t operator()(std::uint64_t word);

 private:
  std::vector<Prefix> fixed_;
  std::map<std::pair<std::uint64_t, int>, bool> flips_;
};

/// Stand-ins for names and addresses: the same one each time, and others in each object.
class Pseudonyms {
 public:
  Pseudonyms();

  /// From now on `names` replaces this one too.
  std::string host(std::string_view name);
  /// In the host's byte order.
  [[nodiscard]] std::uint32_t ipv4(std::uint32_t address);

  /// Replaces the known host names where they are whole words, in any case.
  [[nodiscard]] std::string names(std::string_view text) const;
  /// Replaces IP addresses, GIDs, GUIDs and MAC addresses. Those within a device's name, as in
  /// enx0c42a1d3e4f5, are numbered as they come, so that names given in order keep it.
  [[nodiscard]] std::string addresses(std::string_view text);

 private:
  struct Match {
    std::size_t length = 0;
    std::string replacement;
  };

  [[nodiscard]] topology::Address ipv6(topology::Address address);
  // Each looks at the start of `text`.
  [[nodiscard]] Match match_ipv4(std::string_view text);
  [[nodiscard]] Match match_ipv6(std::string_view text);
  [[nodiscard]] Match match_hardware(std::string_view text);
  [[nodiscard]] Match match_name_suffix(std::string_view text);

  Scrambler ipv4_;
  Scrambler subnets_;  ///< The first half of an IPv6 address or a GID.
  Scrambler ids_;      ///< The second half, GUIDs and MAC addresses.
  std::map<std::string, std::string> hosts_;
  std::map<std::string, std::size_t> suffixes_;
};

}  // namespace adverb::tools
