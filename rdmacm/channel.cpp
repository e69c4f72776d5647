#include "rdmacm/channel.hpp"

#include <algorithm>
#include <cerrno>

#include "os/error.hpp"

namespace adverb::rdmacm {
namespace {

std::vector<topology::Address> host_addresses(const topology::Address& first) {
  std::vector<topology::Address> addresses{first};
  for (const topology::Address& address : topology::local_addresses()) {
    if (topology::scope_of(address) != topology::Scope::kLinkLocal &&
        std::ranges::find(addresses, address) == addresses.end()) {
      addresses.push_back(address);
    }
  }
  return addresses;
}

}  // namespace

Id own(rdma_cm_id* id) noexcept {
  return os::own(id, [](rdma_cm_id* old) { api().destroy_id(old); });
}

bool is_on(const rdma_cm_id& id, const topology::Port& port) {
  return id.verbs != nullptr && port.device == id.verbs->device->name && port.number == id.port_num;
}

Channel::Channel() {
  const Api& cm = api();
  const auto lock = os::hold_fork();
  channel_ = os::own(cm.create_event_channel(), [](rdma_event_channel* old) {
    const auto closing = os::hold_fork();
    os::set_closed_in_child(old->fd, false);
    api().destroy_event_channel(old);
  });
  if (!channel_) {
    const int number = errno;
    const os::Error error = os::system_error("cannot open /dev/infiniband/rdma_cm", number);
    if (error.code() == ADV_ERR_NO_RESOURCES) {
      throw os::Error(error);
    }
    throw os::Error(ADV_ERR_NO_TRANSPORT,
                    error.message() + " Load the module rdma_ucm, and give this process access.");
  }
  os::adopt_event_descriptor(channel_->fd);
}

Id Channel::bind(const topology::Address& address, std::uint32_t interface,
                 std::uint16_t service) const {
  rdma_cm_id* made = nullptr;
  if (api().create_id(channel_.get(), &made, nullptr, RDMA_PS_TCP) != 0) {
    return nullptr;
  }
  Id id = own(made);
  sockaddr_storage socket = topology::to_socket(address, service, interface);
  if (api().bind_addr(made, reinterpret_cast<sockaddr*>(&socket)) != 0) {
    const int number = errno;
    id.reset();
    errno = number;
  }
  return id;
}

void find_addresses(std::vector<topology::Port>& ports, const topology::Address& first) {
  const Channel channel;
  for (const topology::Address& address : host_addresses(first)) {
    const Id id = channel.bind(address, 0);
    for (topology::Port& port : ports) {
      if (id && port.fabric != topology::Fabric::kRoce && is_on(*id, port)) {
        port.addresses.push_back(address);
      }
    }
  }
}

}  // namespace adverb::rdmacm
