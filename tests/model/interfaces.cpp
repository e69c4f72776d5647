// Lists the ports' addresses among the host's, where a program looks for those of IPoIB and iWARP.
#include <dlfcn.h>
#include <ifaddrs.h>
#include <netinet/in.h>

#include <array>
#include <cstring>
#include <vector>

#include "tests/model/world.hpp"

namespace adverb::model {
namespace {

struct Entry {
  ifaddrs link{};
  sockaddr_in6 socket{};
  std::array<char, 6> name{"model"};  // The caller's own, like the rest.
};

// The C library frees its own list as one block, so these entries are kept for ever instead.
ifaddrs* entries_for(const std::vector<Address>& addresses) {
  static auto* const kLists = new std::vector<std::vector<Entry>>;
  std::vector<Entry>& entries = kLists->emplace_back(addresses.size());
  for (size_t index = 0; index < entries.size(); ++index) {
    Entry& entry = entries[index];
    entry.socket.sin6_family = AF_INET6;
    std::memcpy(&entry.socket.sin6_addr, addresses[index].data(), sizeof(Address));
    // Not up, so that TCP does not try them.
    entry.link = {.ifa_next = index + 1 < entries.size() ? &entries[index + 1].link : nullptr,
                  .ifa_name = entry.name.data(),
                  .ifa_addr = reinterpret_cast<sockaddr*>(&entry.socket)};
  }
  return entries.empty() ? nullptr : &entries[0].link;
}

}  // namespace
}  // namespace adverb::model

using namespace adverb::model;

[[gnu::visibility("default")]] int getifaddrs(ifaddrs** ifap) noexcept {
  static const auto real = reinterpret_cast<decltype(&getifaddrs)>(dlsym(RTLD_NEXT, __func__));
  const int result = real(ifap);
  if (result != 0 || *ifap == nullptr) {
    return result;
  }
  const std::lock_guard lock(world().mutex);
  std::vector<Address> addresses;
  for (const auto& device : world().devices) {
    for (const PortState& port : device->ports) {
      if (port.ip != Address{}) {
        addresses.push_back(port.ip);
      }
    }
  }
  ifaddrs* last = *ifap;
  while (last->ifa_next != nullptr) {
    last = last->ifa_next;
  }
  last->ifa_next = entries_for(addresses);
  return 0;
}
