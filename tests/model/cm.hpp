// What stands behind the handles of librdmacm.
#pragma once

#include "tests/model/world.hpp"

#pragma GCC visibility push(default)
#include <rdma/rdma_cma.h>
#pragma GCC visibility pop

namespace adverb::model {

struct CmEvent : rdma_cm_event {
  Object* subject = nullptr;  ///< The id that cannot be destroyed until this is acknowledged.
  std::vector<uint8_t> data;
};

struct CmChannel : rdma_event_channel, Object {
  EventQueue<std::unique_ptr<CmEvent>> events;
};

struct CmId : rdma_cm_id, Object {
  enum class Phase {
    idle,
    bound,
    listening,
    address_resolved,
    route_resolved,
    request_sent,
    request_received,
    reply_sent,
    reply_received,
    established,
    disconnect_sent,
    disconnect_received,
    closed,
  };

  Phase phase = Phase::idle;
  PortState* port = nullptr;
  PortState* remote_port = nullptr;
  Address local_ip{};
  uint16_t local_service = 0;  ///< The port number in rdmacm's own space.
  uint16_t remote_service = 0;
  bool holds_service = false;
  bool source_guessed = false;
  CmId* peer = nullptr;
  CmId* unread_on = nullptr;  ///< The listener, until it reads the request that made this id.
  uint32_t qp_num = 0;
  ibv_qp_attr link{};  ///< What rdma_init_qp_attr hands out.
};

inline CmChannel& self(rdma_event_channel* channel) { return *static_cast<CmChannel*>(channel); }
inline CmId& self(rdma_cm_id* id) { return *static_cast<CmId*>(id); }

// cm_id.cpp

CmId& create_id(rdma_event_channel* channel, void* context);
/// Binds `id` to the device of `port`, and gives it the port's address.
int attach(CmId& id, PortState& port);
void set_remote(CmId& id, PortState& port, uint16_t service);
bool reachable(const PortState& from, const PortState& to);
/// Queues an event, which the caller may still add to while it holds the lock.
CmEvent& notify(CmId& id, rdma_cm_event_type type, int status = 0);
/// Returns 0 if `id` is in one of `phases`, and otherwise reports `function` as a bad call.
int expect_phase(const Call& call, const CmId& id, const char* function,
                 std::initializer_list<CmId::Phase> phases);

// cm_connection.cpp

/// Tells the peer, if any, that `id` is gone.
void hang_up(CmId& id);
/// The active side's answer to a reply.
int complete_connection(CmId& id);

// cm_qp.cpp

/// Takes the QP that rdma_create_qp put on `id`, if any, to RTS.
int connect_own_qp(CmId& id);

}  // namespace adverb::model
