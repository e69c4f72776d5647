// rdmacm's channels, ids and addresses.
#include <arpa/inet.h>

#include <cstring>

#include "tests/model/cm.hpp"

namespace adverb::model {
namespace {

using Phase = CmId::Phase;

// Linux's first ephemeral port.
constexpr uint16_t kFirstEphemeral = 32768;
// Where an IPv4 address starts in its mapped form.
constexpr size_t kIpv4Offset = 12;
// What the kernel derives from its default packet lifetime: about a second.
constexpr uint8_t kAckTimeout = 18;

struct Endpoint {
  Address ip{};
  uint16_t service = 0;
};

std::optional<Endpoint> parse(const sockaddr* address) {
  Endpoint result;
  if (address->sa_family == AF_INET) {
    sockaddr_in in{};
    std::memcpy(&in, address, sizeof in);
    if (in.sin_addr.s_addr != INADDR_ANY) {
      result.ip[kIpv4Offset - 2] = result.ip[kIpv4Offset - 1] = 0xff;
      std::memcpy(&result.ip[kIpv4Offset], &in.sin_addr, sizeof in.sin_addr);
    }
    result.service = ntohs(in.sin_port);
  } else if (address->sa_family == AF_INET6) {
    sockaddr_in6 in{};
    std::memcpy(&in, address, sizeof in);
    std::memcpy(result.ip.data(), &in.sin6_addr, result.ip.size());
    result.service = ntohs(in.sin6_port);
  } else {
    return std::nullopt;
  }
  return result;
}

void store(const Endpoint& endpoint, sockaddr_storage& out) {
  sockaddr_in6 in6{.sin6_family = AF_INET6, .sin6_port = htons(endpoint.service)};
  std::memcpy(&in6.sin6_addr, endpoint.ip.data(), endpoint.ip.size());
  if (IN6_IS_ADDR_V4MAPPED(&in6.sin6_addr) ||
      (endpoint.ip == Address{} && out.ss_family == AF_INET)) {
    sockaddr_in in{.sin_family = AF_INET, .sin_port = in6.sin6_port};
    std::memcpy(&in.sin_addr, &endpoint.ip[kIpv4Offset], sizeof in.sin_addr);
    std::memcpy(&out, &in, sizeof in);
  } else {
    std::memcpy(&out, &in6, sizeof in6);
  }
}

template <typename Predicate>
PortState* find_port(Predicate wanted) {
  for (const auto& device : world().devices) {
    for (PortState& port : device->ports) {
      if (!device->removed && port.ip != Address{} && wanted(port)) {
        return &port;
      }
    }
  }
  return nullptr;
}

PortState* port_with(const Address& ip) {
  return find_port([&](const PortState& port) { return port.ip == ip; });
}

// A real host would consult its routes. Here the caller's host is unknown, so take another device
// that is in use, and let rdma_connect correct the guess from the QP.
PortState& guess_source(PortState& target) {
  PortState* other = find_port([&](const PortState& port) {
    return port.device != target.device && port.device->counters.contexts > 0 &&
           !port.device->dead && reachable(port, target);
  });
  return other != nullptr ? *other : target;
}

bool is_taken(const Endpoint& wanted) {
  return std::ranges::any_of(world().ids, [&](const CmId* id) {
    return id->holds_service && id->local_service == wanted.service &&
           (id->local_ip == wanted.ip || id->local_ip == Address{} || wanted.ip == Address{});
  });
}

int bind_id(CmId& id, const sockaddr* address) {
  auto wanted = parse(address);
  if (!wanted) {
    return EAFNOSUPPORT;
  }
  PortState* port = port_with(wanted->ip);
  if (port == nullptr && wanted->ip != Address{}) {
    return ENODEV;
  }
  if (wanted->service == 0) {
    do {
      wanted->service = static_cast<uint16_t>(kFirstEphemeral | world().ids_made++);
    } while (is_taken(*wanted));
  } else if (is_taken(*wanted)) {
    return EADDRINUSE;
  }
  id.local_service = wanted->service;
  id.holds_service = true;
  id.phase = Phase::bound;
  id.route.addr.src_storage.ss_family = address->sa_family;
  store(*wanted, id.route.addr.src_storage);
  return port != nullptr ? attach(id, *port) : 0;
}

int bind_if_idle(CmId& id, const sockaddr* address) {
  const sockaddr any{.sa_family = AF_INET};
  const bool given = address != nullptr && address->sa_family != AF_UNSPEC;
  return id.phase == Phase::idle ? bind_id(id, given ? address : &any) : 0;
}

void destroy_id(CmId& id) {
  hang_up(id);
  self(id.channel).events.drop([&](const auto& event) { return event->id == &id; });
  --self(id.channel).users;
  std::erase(world().ids, &id);
  destroy(id);
}

}  // namespace

CmId& create_id(rdma_event_channel* channel, void* context) {
  // An arbitrary odd step, so that the two ends of a connection start at different PSNs.
  constexpr uint32_t kPsnStep = 0x3779b1;
  auto& id = create<CmId>(nullptr, &Counters::cm_ids);
  id.channel = channel;
  id.context = context;
  id.ps = RDMA_PS_TCP;
  id.qp_type = IBV_QPT_RC;
  id.link.timeout = kAckTimeout;
  id.link.sq_psn = (++world().ids_made * kPsnStep) & kMask24;
  ++self(channel).users;
  world().ids.push_back(&id);
  return id;
}

int attach(CmId& id, PortState& port) {
  Device& device = *port.device;
  if (device.cm_context == nullptr) {
    device.cm_context = open_context(device, nullptr);
  }
  if (device.cm_context == nullptr) {
    return EMFILE;
  }
  --counters_of(id.owner).cm_ids;
  ++device.counters.cm_ids;
  id.owner = &device;
  id.life = device.life;
  id.port = &port;
  id.verbs = &device.cm_context->context;
  id.port_num = port.number;
  id.local_ip = port.ip;
  store({port.ip, id.local_service}, id.route.addr.src_storage);
  return 0;
}

void set_remote(CmId& id, PortState& port, uint16_t service) {
  id.remote_port = &port;
  id.remote_service = service;
  store({port.ip, service}, id.route.addr.dst_storage);
}

bool reachable(const PortState& from, const PortState& to) {
  return from.active && to.active && from.network == to.network &&
         from.device->profile.kind == to.device->profile.kind && !to.device->removed;
}

CmEvent& notify(CmId& id, rdma_cm_event_type type, int status) {
  auto owned = std::make_unique<CmEvent>();
  CmEvent& event = *owned;
  event.id = &id;
  event.event = type;
  event.status = status;
  event.subject = &id;
  self(id.channel).events.push(std::move(owned));
  return event;
}

int expect_phase(const Call& call, const CmId& id, const char* function,
                 std::initializer_list<Phase> phases) {
  if (call.error != 0 || std::ranges::find(phases, id.phase) != phases.end()) {
    return call.error;
  }
  // The peer can end a connection at any moment, so a call that comes too late is no violation.
  if (id.phase >= Phase::disconnect_received) {
    return EINVAL;
  }
  return report(id.owner, Rule::bad_cm_call, "%s is out of order", function);
}

}  // namespace adverb::model

using namespace adverb::model;

rdma_event_channel* rdma_create_event_channel() {
  const Call call(__func__, nullptr);
  if (call.error != 0 || world().devices.empty()) {
    return null(call.error != 0 ? call.error : ENODEV);
  }
  auto& channel = create<CmChannel>(nullptr, &Counters::channels);
  channel.fd = channel.events.descriptor();
  if (channel.fd < 0) {
    destroy(channel);
    return null(EMFILE);
  }
  return &channel;
}

void rdma_destroy_event_channel(rdma_event_channel* channel) {
  Call call(__func__, nullptr);
  if (prepare_destroy(call, self(channel), "event channel") == 0) {
    destroy(self(channel));
  }
}

int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** id, void* context,
                   rdma_port_space ps) {
  const Call call(__func__, nullptr);
  if (call.error != 0 || channel == nullptr || ps != RDMA_PS_TCP) {
    return minus_one(call.error != 0 ? call.error : EOPNOTSUPP);
  }
  *id = &create_id(channel, context);
  return 0;
}

int rdma_destroy_id(rdma_cm_id* id) {
  Call call(__func__, self(id), Call::survives_removal);
  if (const int error = prepare_destroy(call, self(id), "rdmacm id")) {
    return minus_one(error);
  }
  if (id->qp != nullptr) {
    report(self(id).owner, Rule::destroyed_in_use, "rdmacm id destroyed before its QP");
  }
  for (CmId* other : std::vector(world().ids)) {
    if (other->unread_on == id) {
      destroy_id(*other);
    }
  }
  destroy_id(self(id));
  return 0;
}

int rdma_bind_addr(rdma_cm_id* id, sockaddr* addr) {
  const Call call(__func__, self(id));
  const int error = expect_phase(call, self(id), __func__, {Phase::idle});
  return minus_one(error != 0 ? error : bind_id(self(id), addr));
}

int rdma_listen(rdma_cm_id* id, int /*backlog*/) {
  const Call call(__func__, self(id));
  int error = expect_phase(call, self(id), __func__, {Phase::idle, Phase::bound});
  if (error == 0 && (error = bind_if_idle(self(id), nullptr)) == 0) {
    self(id).phase = Phase::listening;
  }
  return minus_one(error);
}

int rdma_resolve_addr(rdma_cm_id* id, sockaddr* src_addr, sockaddr* dst_addr, int /*timeout_ms*/) {
  CmId& active = self(id);
  const Call call(__func__, active);
  int error = expect_phase(call, active, __func__, {Phase::idle, Phase::bound});
  if (error != 0 || (error = bind_if_idle(active, src_addr)) != 0) {
    return minus_one(error);
  }
  const auto wanted = parse(dst_addr);
  if (!wanted) {
    return minus_one(EAFNOSUPPORT);
  }
  PortState* target = port_with(wanted->ip);
  if (target != nullptr && active.port == nullptr) {
    active.source_guessed = true;
    error = attach(active, guess_source(*target));
  }
  if (target == nullptr || error != 0 || !reachable(*active.port, *target)) {
    notify(active, RDMA_CM_EVENT_ADDR_ERROR, -EHOSTUNREACH);
    return 0;
  }
  set_remote(active, *target, wanted->service);
  active.phase = Phase::address_resolved;
  notify(active, RDMA_CM_EVENT_ADDR_RESOLVED);
  return 0;
}

int rdma_resolve_route(rdma_cm_id* id, int /*timeout_ms*/) {
  CmId& active = self(id);
  const Call call(__func__, active);
  if (const int error = expect_phase(call, active, __func__, {Phase::address_resolved})) {
    return minus_one(error);
  }
  if (reachable(*active.port, *active.remote_port)) {
    active.phase = Phase::route_resolved;
    notify(active, RDMA_CM_EVENT_ROUTE_RESOLVED);
  } else {
    notify(active, RDMA_CM_EVENT_ROUTE_ERROR, -ETIMEDOUT);
  }
  return 0;
}

int rdma_set_option(rdma_cm_id* id, int level, int optname, void* optval, size_t optlen) {
  const Call call(__func__, self(id));
  if (call.error != 0 || level != RDMA_OPTION_ID || optname > RDMA_OPTION_ID_ACK_TIMEOUT) {
    return minus_one(call.error != 0 ? call.error : ENOSYS);
  }
  const bool one_byte = optname == RDMA_OPTION_ID_TOS || optname == RDMA_OPTION_ID_ACK_TIMEOUT;
  if (optlen != (one_byte ? 1 : sizeof(int))) {
    return minus_one(
        report(self(id).owner, Rule::bad_cm_call, "option %d has not %zu bytes", optname, optlen));
  }
  if (one_byte) {
    ibv_qp_attr& link = self(id).link;
    (optname == RDMA_OPTION_ID_TOS ? link.ah_attr.grh.traffic_class : link.timeout) =
        *static_cast<uint8_t*>(optval);
  }
  return 0;
}

int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
  Call call(__func__, nullptr);
  if (call.error != 0) {
    return minus_one(call.error);
  }
  auto next = self(channel).events.pop(call.lock);
  if (!next) {
    return -1;
  }
  CmEvent& taken = *next->release();
  CmId& id = self(taken.id);
  id.unread_on = nullptr;
  hand_out_event(*taken.subject);
  // For a QP on the id, librdmacm makes these transitions as the event is read.
  if (id.qp != nullptr && taken.event == RDMA_CM_EVENT_CONNECT_RESPONSE) {
    taken.status = -complete_connection(id);
    taken.event = taken.status == 0 ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_ERROR;
  } else if (id.qp != nullptr && taken.event == RDMA_CM_EVENT_REJECTED) {
    break_qp(self(id.qp));
  }
  *event = &taken;
  return 0;
}

int rdma_ack_cm_event(rdma_cm_event* event) {
  const Call call(__func__, nullptr);
  const std::unique_ptr<CmEvent> owned(static_cast<CmEvent*>(event));
  // The id is gone if the caller destroyed it too early, which was reported then.
  if (world().objects.contains(owned->subject)) {
    acknowledge(*owned->subject, 1);
  }
  return 0;
}

__be16 rdma_get_src_port(rdma_cm_id* id) { return htons(self(id).local_service); }
__be16 rdma_get_dst_port(rdma_cm_id* id) { return htons(self(id).remote_service); }
