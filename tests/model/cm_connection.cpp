// rdmacm's handshakes: connecting, refusing and disconnecting.
#include "tests/model/cm.hpp"

namespace adverb::model {
namespace {

using Phase = CmId::Phase;

// Room for private data in the messages of the InfiniBand CM, and its reasons for a refusal.
constexpr size_t kRequestData = 56;
constexpr size_t kReplyData = 196;
constexpr size_t kRejectData = 148;
constexpr int kNoListener = 8;
constexpr int kRefused = 28;
// Retry counts have three bits.
constexpr uint8_t kMaxRetries = 7;

bool on_iwarp(const CmId& id) { return id.owner->is(Kind::iwarp); }

int check_data(const CmId& id, size_t length, size_t room) {
  if (length <= room || on_iwarp(id)) {
    return 0;
  }
  return report(id.owner, Rule::private_data_too_long, "%zu bytes of private data; %zu fit", length,
                room);
}

// InfiniBand and RoCE deliver the whole field, padded with zeros.
void add_data(CmEvent& event, const void* data, size_t length, size_t room) {
  const auto* bytes = static_cast<const uint8_t*>(data);
  event.data.assign(bytes, bytes + (data != nullptr ? length : 0));
  if (!on_iwarp(self(event.id))) {
    event.data.resize(room);
  }
  event.param.conn.private_data = event.data.empty() ? nullptr : event.data.data();
  event.param.conn.private_data_len = static_cast<uint8_t>(event.data.size());
}

// Checks what the caller of connect or accept offers, and fills in what it left to the library.
int take_offer(CmId& id, const rdma_conn_param* given, size_t room, rdma_conn_param& offer) {
  offer = given != nullptr ? *given
                           : rdma_conn_param{.responder_resources = RDMA_MAX_RESP_RES,
                                             .initiator_depth = RDMA_MAX_INIT_DEPTH,
                                             .retry_count = kMaxRetries,
                                             .rnr_retry_count = kMaxRetries};
  offer.qp_num = id.qp != nullptr ? id.qp->qp_num : offer.qp_num;
  const Qp* qp = find_qp(offer.qp_num);
  if (qp != nullptr && id.source_guessed && qp->port().ip != Address{}) {
    attach(id, qp->port());
  }
  if (qp == nullptr || qp->owner != id.owner) {
    return report(id.owner, Rule::bad_cm_call, "QP %#x is not on the id's device", offer.qp_num);
  }
  const bool answering = id.phase == Phase::request_received;
  const auto choose = [answering](uint8_t& depth, int asked, int limit) {
    if (depth == RDMA_MAX_RESP_RES) {
      depth = static_cast<uint8_t>(answering ? std::min(asked, limit) : limit);
    }
    return depth <= limit;
  };
  const Profile& profile = id.owner->profile;
  if (!choose(offer.responder_resources, id.link.max_dest_rd_atomic, profile.max_qp_rd_atom) ||
      !choose(offer.initiator_depth, id.link.max_rd_atomic, profile.max_qp_init_rd_atom)) {
    return report(id.owner, Rule::rd_atomic_depth, "a READ depth is over the device's limit");
  }
  if (const int error = check_data(id, offer.private_data_len, room)) {
    return error;
  }
  id.qp_num = offer.qp_num;
  id.link.max_dest_rd_atomic = offer.responder_resources;
  id.link.max_rd_atomic = offer.initiator_depth;
  return 0;
}

// Tells `to` what its peer offered. Each end's depths are the other's, swapped.
CmEvent& send_offer(CmId& to, rdma_cm_event_type type, const rdma_conn_param& offer, size_t room) {
  CmEvent& event = notify(to, type);
  event.param.conn = offer;
  std::swap(event.param.conn.responder_resources, event.param.conn.initiator_depth);
  add_data(event, offer.private_data, offer.private_data_len, room);
  to.link.max_dest_rd_atomic = offer.initiator_depth;
  to.link.max_rd_atomic = offer.responder_resources;
  to.link.rnr_retry = std::min(offer.rnr_retry_count, kMaxRetries);
  to.link.dest_qp_num = offer.qp_num;
  to.link.rq_psn = to.peer->link.sq_psn;
  to.link.path_mtu = mtu_of(std::min(to.port->mtu, to.remote_port->mtu));
  return event;
}

CmId* find_listener(const CmId& active) {
  const auto found = std::ranges::find_if(world().ids, [&](const CmId* id) {
    return id->phase == Phase::listening && id->local_service == active.remote_service &&
           (id->port == nullptr || id->port == active.remote_port);
  });
  return found == world().ids.end() || active.remote_port->device->dead ? nullptr : *found;
}

void part(CmId& id) {
  if (id.peer != nullptr) {
    id.peer->peer = nullptr;
  }
  id.peer = nullptr;
}

CmEvent& refuse(CmId& id, int reason) {
  id.phase = Phase::closed;
  part(id);
  return notify(id, RDMA_CM_EVENT_REJECTED, on_iwarp(id) ? -ECONNREFUSED : reason);
}

void set_established(CmId& id) {
  id.phase = Phase::established;
  ++id.owner->counters.cm_connections;
}

void start_iwarp_qp(CmId& id, bool passive) {
  set_established(id);
  Qp* qp = find_qp(id.qp_num);
  if (qp != nullptr && qp->phase != IBV_QPS_ERR) {
    const ibv_qp_cap cap = qp->attr.cap;
    qp->attr = id.link;
    qp->attr.cap = cap;
    qp->attr.port_num = id.port_num;
    qp->attr.qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
    qp->passive = passive;
    qp->phase = IBV_QPS_RTS;
  }
}

// The stream closes under both ends, and their QPs flush.
void close_iwarp(CmId& id) {
  const std::array ends{&id, id.peer};
  part(id);
  for (CmId* end : ends) {
    if (end != nullptr && end->phase == Phase::established) {
      end->phase = Phase::closed;
      if (end->owner->dead) {
        continue;
      }
      notify(*end, RDMA_CM_EVENT_DISCONNECTED);
      if (Qp* qp = find_qp(end->qp_num)) {
        break_qp(*qp);
      }
    }
  }
}

// The end that disconnects first hears DISCONNECTED only when the other has disconnected too.
void disconnect(CmId& id) {
  CmId* peer = id.peer;
  if (id.phase == Phase::disconnect_received) {
    id.phase = Phase::closed;
    notify(id, RDMA_CM_EVENT_TIMEWAIT_EXIT);
    part(id);
    if (peer != nullptr) {
      peer->phase = Phase::closed;
      notify(*peer, RDMA_CM_EVENT_DISCONNECTED);
      notify(*peer, RDMA_CM_EVENT_TIMEWAIT_EXIT);
    }
  } else if (peer != nullptr && id.phase != Phase::disconnect_sent) {
    id.phase = Phase::disconnect_sent;
    peer->phase = Phase::disconnect_received;
    notify(*peer, RDMA_CM_EVENT_DISCONNECTED);
  }
}

}  // namespace

void hang_up(CmId& id) {
  if (id.peer != nullptr && id.phase < Phase::established) {
    refuse(*id.peer, kRefused);
  } else if (id.peer != nullptr && on_iwarp(id)) {
    close_iwarp(id);
  } else if (id.peer != nullptr) {
    disconnect(id);
  }
  part(id);
  id.phase = Phase::closed;
}

int complete_connection(CmId& id) {
  if (id.phase != Phase::reply_received) {
    return EINVAL;
  }
  if (const int error = connect_own_qp(id)) {
    return error;
  }
  set_established(id);
  if (id.peer->phase == Phase::reply_sent) {
    set_established(*id.peer);
    notify(*id.peer, RDMA_CM_EVENT_ESTABLISHED);
  }
  return 0;
}

void cm_qp_ended(const Qp& qp) {
  if (qp.owner->is(Kind::iwarp)) {
    for (CmId* id : world().ids) {
      if (id->qp_num == qp.qp_num && id->phase == Phase::established) {
        close_iwarp(*id);
      }
    }
  }
}

void cm_device_ended(Device& device) {
  for (CmId* id : world().ids) {
    if (id->owner == &device && id->life == device.life) {
      hang_up(*id);
      if (device.removed) {
        notify(*id, RDMA_CM_EVENT_DEVICE_REMOVAL);
      }
    }
  }
}

}  // namespace adverb::model

using namespace adverb::model;

int rdma_connect(rdma_cm_id* id, rdma_conn_param* conn_param) {
  CmId& active = self(id);
  const Call call(__func__, active);
  rdma_conn_param offer{};
  int error = expect_phase(call, active, __func__, {Phase::route_resolved});
  if (error != 0 || (error = take_offer(active, conn_param, kRequestData, offer)) != 0) {
    return minus_one(error);
  }
  active.phase = Phase::request_sent;
  if (active.owner->dead || !reachable(*active.port, *active.remote_port)) {
    active.phase = Phase::closed;
    notify(active, RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
    return 0;
  }
  if (active.port->silent || active.remote_port->silent) {
    return 0;
  }
  CmId* listener = find_listener(active);
  if (listener == nullptr) {
    refuse(active, kNoListener);
    return 0;
  }
  CmId& passive = create_id(listener->channel, listener->context);
  passive.local_service = listener->local_service;
  passive.unread_on = listener;
  if ((error = attach(passive, *active.remote_port)) != 0) {
    return minus_one(error);
  }
  set_remote(passive, *active.port, active.local_service);
  passive.phase = Phase::request_received;
  passive.peer = &active;
  active.peer = &passive;
  passive.link.timeout = active.link.timeout;
  passive.link.retry_cnt = active.link.retry_cnt = std::min(offer.retry_count, kMaxRetries);
  CmEvent& event = send_offer(passive, RDMA_CM_EVENT_CONNECT_REQUEST, offer, kRequestData);
  event.listen_id = listener;
  event.subject = listener;
  return 0;
}

int rdma_accept(rdma_cm_id* id, rdma_conn_param* conn_param) {
  CmId& passive = self(id);
  const Call call(__func__, passive);
  rdma_conn_param offer{};
  int error = expect_phase(call, passive, __func__, {Phase::request_received});
  if (error != 0 || (error = take_offer(passive, conn_param, kReplyData, offer)) != 0 ||
      (error = connect_own_qp(passive)) != 0) {
    return minus_one(error);
  }
  CmId& active = *passive.peer;
  if (on_iwarp(passive)) {
    send_offer(active, RDMA_CM_EVENT_ESTABLISHED, offer, kReplyData);
    notify(passive, RDMA_CM_EVENT_ESTABLISHED);
    start_iwarp_qp(active, false);
    start_iwarp_qp(passive, true);
  } else {
    send_offer(active, RDMA_CM_EVENT_CONNECT_RESPONSE, offer, kReplyData);
    active.phase = Phase::reply_received;
    passive.phase = Phase::reply_sent;
  }
  return 0;
}

int rdma_establish(rdma_cm_id* id) {
  const Call call(__func__, self(id));
  const int error = expect_phase(call, self(id), __func__, {Phase::reply_received});
  return minus_one(error != 0 ? error : complete_connection(self(id)));
}

int rdma_reject(rdma_cm_id* id, const void* private_data, uint8_t private_data_len) {
  CmId& refuser = self(id);
  const Call call(__func__, refuser);
  int error =
      expect_phase(call, refuser, __func__, {Phase::request_received, Phase::reply_received});
  if (error == 0 && (error = check_data(refuser, private_data_len, kRejectData)) == 0) {
    add_data(refuse(*refuser.peer, kRefused), private_data, private_data_len, kRejectData);
    refuser.phase = Phase::closed;
  }
  return minus_one(error);
}

int rdma_notify(rdma_cm_id* id, ibv_event_type event) {
  const Call call(__func__, self(id));
  if (call.error != 0 || self(id).phase == Phase::established) {
    return minus_one(call.error != 0 ? call.error : EISCONN);
  }
  if (event != IBV_EVENT_COMM_EST || self(id).phase != Phase::reply_sent) {
    return minus_one(EINVAL);
  }
  set_established(self(id));
  notify(self(id), RDMA_CM_EVENT_ESTABLISHED);
  return 0;
}

int rdma_disconnect(rdma_cm_id* id) {
  CmId& leaving = self(id);
  const Call call(__func__, leaving);
  if (call.error != 0) {
    return minus_one(call.error);
  }
  if (id->qp != nullptr) {
    break_qp(self(id->qp));
  }
  // Harmless, so no violation: cleanup code calls this without knowing how far the id got.
  if (leaving.phase < Phase::established || leaving.owner == nullptr) {
    return minus_one(EINVAL);
  }
  if (on_iwarp(leaving)) {
    close_iwarp(leaving);
  } else {
    disconnect(leaving);
  }
  return 0;
}
