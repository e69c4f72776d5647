// A query is one byte and its arguments. Integers are in the host's byte order, and a string
// follows its 64-bit length.

#include "launch/store.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "bootstrap/socket.hpp"
#include "launch/words.hpp"

namespace adverb::launch {
namespace {

constexpr char kValidate = 0;
constexpr char kSet = 1;
constexpr char kGet = 3;
constexpr char kWait = 6;
constexpr char kStopWaiting = 0;
constexpr std::uint32_t kStoreMagic = 0x3C85F7CE;
// The only values are addresses.
constexpr std::uint64_t kLongestValue = 65536;

template <class Integer>
std::string bytes_of(Integer value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string with_length(const std::string& text) {
  return bytes_of<std::uint64_t>(text.size()) + text;
}

Channel open_store(const NamedHost& host, std::uint16_t port, os::Duration patience,
                   os::Deadline deadline) {
  const std::string name = "torchrun's store at " + host_and_port(host.name, port);
  std::string failure = name + ": the name has no address.";
  for (const os::SocketAddress& ip : host.ips) {
    try {
      Channel channel(bootstrap::start_connecting({.to = ip.with_port(port)}), name);
      channel.send(kValidate + bytes_of(kStoreMagic),
                   std::min(deadline, os::deadline_after(patience)));
      return channel;
    } catch (const os::Error& error) {
      failure = error.message();
    }
  }
  throw os::Error(ADV_ERR_UNREACHABLE,
                  failure + " Leave MASTER_ADDR and MASTER_PORT as torchrun has set them.");
}

}  // namespace

Store::Store(const NamedHost& host, std::uint16_t port, os::Duration patience,
             os::Deadline deadline)
    : channel_(open_store(host, port, patience, deadline)), deadline_(deadline) {}

void Store::set(const std::string& key, const std::string& value) {
  channel_.send(kSet + with_length(key) + with_length(value), deadline_);
}

std::string Store::get(const std::string& key) {
  const auto require = [&](bool good) {
    if (!good) {
      throw channel_.error(ADV_ERR_PROTOCOL, "its answer is not a TCPStore's. Check MASTER_PORT.");
    }
  };
  channel_.send(kWait + bytes_of<std::uint64_t>(1) + with_length(key), deadline_);
  require(channel_.receive(1, deadline_).front() == kStopWaiting);
  channel_.send(kGet + with_length(key), deadline_);
  std::uint64_t length = 0;
  std::memcpy(&length, channel_.receive(sizeof length, deadline_).data(), sizeof length);
  require(length <= kLongestValue);
  return channel_.receive(length, deadline_);
}

}  // namespace adverb::launch
