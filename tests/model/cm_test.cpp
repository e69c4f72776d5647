// Connections through rdmacm, and the rules of iWARP, which has no other kind.
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

#include "tests/model/rig.hpp"

namespace adverb::model {
namespace {

using OwnedId = Owned<rdma_cm_id, rdma_destroy_id>;

struct CmSide {
  /// Reads the next event, which must be of `type`, and keeps what it carried.
  void expect(rdma_cm_event_type type) {
    rdma_cm_event* event = nullptr;
    ASSERT_TRUE(readable(channel->fd)) << rdma_event_str(type);
    ASSERT_EQ(rdma_get_cm_event(channel.get(), &event), 0);
    EXPECT_STREQ(rdma_event_str(event->event), rdma_event_str(type));
    const auto* bytes = static_cast<const char*>(event->param.conn.private_data);
    data.assign(bytes, bytes + event->param.conn.private_data_len);
    status = event->status;
    if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
      id.reset(event->id);
    }
    rdma_ack_cm_event(event);
  }

  OwnedId make_id() const {
    rdma_cm_id* made = nullptr;
    EXPECT_EQ(rdma_create_id(channel.get(), &made, nullptr, RDMA_PS_TCP), 0);
    return OwnedId(made);
  }

  void move(const Side& side, std::initializer_list<ibv_qp_state> states) const {
    for (const ibv_qp_state state : states) {
      ibv_qp_attr attr{.qp_state = state};
      int mask = 0;
      ASSERT_EQ(rdma_init_qp_attr(id.get(), &attr, &mask), 0);
      ASSERT_EQ(ibv_modify_qp(side.qp.get(), &attr, mask), 0);
    }
  }

  Owned<rdma_event_channel, rdma_destroy_event_channel> channel{rdma_create_event_channel()};
  OwnedId id;
  std::string data;
  int status = 0;
};

rdma_conn_param offer(const Side& side, std::string_view data) {
  return {.private_data = data.data(),
          .private_data_len = static_cast<uint8_t>(data.size()),
          .responder_resources = 4,
          .initiator_depth = 4,
          .retry_count = 7,
          .rnr_retry_count = 7,
          .qp_num = side.qp->qp_num};
}

/// Side `b` listens, and side `a` has resolved a route to it.
struct CmRig : Rig {
  explicit CmRig(Kind kind) : Rig(profile_of(kind)), on_iwarp(kind == Kind::iwarp) {
    sockaddr_in address{.sin_family = AF_INET};
    EXPECT_EQ(rdma_bind_addr(listener.get(), reinterpret_cast<sockaddr*>(&address)), 0);
    EXPECT_EQ(rdma_listen(listener.get(), 1), 0);
    address.sin_port = rdma_get_src_port(listener.get());
    inet_pton(AF_INET, fabric.address(1).c_str(), &address.sin_addr);
    active.id = active.make_id();
    EXPECT_EQ(rdma_resolve_addr(active.id.get(), nullptr, reinterpret_cast<sockaddr*>(&address), 1),
              0);
    active.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
    EXPECT_EQ(rdma_resolve_route(active.id.get(), 1), 0);
    active.expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
  }

  int request(std::string_view data) const {
    rdma_conn_param param = offer(*a, data);
    return rdma_connect(active.id.get(), &param);
  }

  void handshake() {
    active.move(*a, {IBV_QPS_INIT});
    ASSERT_EQ(request("hello"), 0);
    passive.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
    passive.move(*b, {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS});
    rdma_conn_param param = offer(*b, "welcome");
    ASSERT_EQ(rdma_accept(passive.id.get(), &param), 0);
    active.expect(on_iwarp ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_RESPONSE);
    if (!on_iwarp) {
      active.move(*a, {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS});
      ASSERT_EQ(rdma_establish(active.id.get()), 0);
    }
    passive.expect(RDMA_CM_EVENT_ESTABLISHED);
  }

  bool on_iwarp;
  CmSide active;
  CmSide passive;
  OwnedId listener = passive.make_id();
};

class Cm : public testing::TestWithParam<Kind> {
 protected:
  CmRig rig_{GetParam()};
};

TEST_P(Cm, ConnectsQpsThatTheCallerDrives) {
  rig_.handshake();
  EXPECT_STREQ(rig_.active.data.c_str(), "welcome");
  EXPECT_EQ(rig_.active.data.size(), rig_.on_iwarp ? 7U : 196U);
  EXPECT_EQ(rig_.active.id->verbs->device, rig_.a->context->device);
  EXPECT_EQ(rig_.run(IBV_WR_SEND, kBufferBytes), IBV_WC_SUCCESS);
  EXPECT_EQ(rig_.a->buffer, rig_.b->buffer);
  EXPECT_EQ(rig_.run(IBV_WR_RDMA_READ, 8), IBV_WC_SUCCESS);
  EXPECT_EQ(rig_.b->next().opcode, IBV_WC_RECV);
  ASSERT_EQ(rig_.b->post(rig_.a->as_target(IBV_WR_RDMA_WRITE), rig_.b->piece(8)), 0);
  EXPECT_EQ(rig_.b->next().status, IBV_WC_SUCCESS);

  ASSERT_EQ(rdma_disconnect(rig_.active.id.get()), 0);
  rig_.passive.expect(RDMA_CM_EVENT_DISCONNECTED);
  ASSERT_EQ(rdma_disconnect(rig_.passive.id.get()), 0);
  rig_.active.expect(RDMA_CM_EVENT_DISCONNECTED);
  EXPECT_EQ(readable(rig_.active.channel->fd), !rig_.on_iwarp) << "TIMEWAIT_EXIT";
}

// A QP that rdma_create_qp put on an id.
struct IdQp {
  explicit IdQp(rdma_cm_id* owner)
      : pd(ibv_alloc_pd(owner->verbs)),
        cq(ibv_create_cq(owner->verbs, 2, nullptr, nullptr, 0)),
        id(owner) {
    ibv_qp_init_attr init{nullptr, cq.get(), cq.get(), nullptr, {1, 1, 1, 1}, IBV_QPT_RC};
    EXPECT_EQ(rdma_create_qp(owner, pd.get(), &init), 0);
  }
  Owned<ibv_pd, ibv_dealloc_pd> pd;
  Owned<ibv_cq, ibv_destroy_cq> cq;
  Owned<rdma_cm_id, rdma_destroy_qp> id;
};

TEST_P(Cm, ConnectsQpsThatLiveOnTheIds) {
  const IdQp client(rig_.active.id.get());
  ASSERT_EQ(rdma_connect(client.id.get(), nullptr), 0);
  rig_.passive.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
  const IdQp server(rig_.passive.id.get());
  ASSERT_EQ(rdma_accept(server.id.get(), nullptr), 0);
  rig_.active.expect(RDMA_CM_EVENT_ESTABLISHED);
  rig_.passive.expect(RDMA_CM_EVENT_ESTABLISHED);
  ibv_send_wr wr{.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};
  ibv_send_wr* bad = nullptr;
  ASSERT_EQ(ibv_post_send(client.id->qp, &wr, &bad), 0);
  rig_.fabric.settle();
  ibv_wc wc{};
  ASSERT_EQ(ibv_poll_cq(client.cq.get(), 1, &wc), 1);
  EXPECT_EQ(wc.status, IBV_WC_SUCCESS);
}

TEST_P(Cm, RefusalCarriesItsReasonAndData) {
  ASSERT_EQ(rig_.request("hello"), 0);
  rig_.passive.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
  EXPECT_STREQ(rig_.passive.data.c_str(), "hello");
  ASSERT_EQ(rdma_reject(rig_.passive.id.get(), "no", 2), 0);
  rig_.active.expect(RDMA_CM_EVENT_REJECTED);
  EXPECT_STREQ(rig_.active.data.c_str(), "no");
  EXPECT_EQ(rig_.active.status, rig_.on_iwarp ? -ECONNREFUSED : 28);
}

TEST_P(Cm, MissingListenerRefuses) {
  rig_.listener.reset();
  ASSERT_EQ(rig_.request(""), 0);
  rig_.active.expect(RDMA_CM_EVENT_REJECTED);
  EXPECT_EQ(rig_.active.status, rig_.on_iwarp ? -ECONNREFUSED : 8);
}

TEST_P(Cm, ClosingAListenerRefusesItsUnreadRequests) {
  ASSERT_EQ(rig_.request(""), 0);
  rig_.listener.reset();
  rig_.active.expect(RDMA_CM_EVENT_REJECTED);
  EXPECT_FALSE(readable(rig_.passive.channel->fd));
}

TEST_P(Cm, PrivateDataOfARequestIsLimitedExceptOnIwarp) {
  EXPECT_EQ(rig_.request(std::string(57, 'x')), rig_.on_iwarp ? 0 : -1);
  if (!rig_.on_iwarp) {
    EXPECT_EQ(rig_.broken(), Rules{Rule::private_data_too_long});
    EXPECT_EQ(rig_.request(std::string(56, 'x')), 0);
  }
}

TEST_P(Cm, DeathDisconnectsAndRemovalIsAnnounced) {
  rig_.handshake();
  rig_.fabric.kill(1);
  rig_.active.expect(RDMA_CM_EVENT_DISCONNECTED);
  rig_.fabric.remove(0);
  rig_.active.expect(RDMA_CM_EVENT_DEVICE_REMOVAL);
}

TEST_P(Cm, CallsOutOfOrderAreCaught) {
  EXPECT_EQ(rdma_establish(rig_.active.id.get()), -1);
  EXPECT_EQ(rig_.broken(), Rules{Rule::bad_cm_call});
}

INSTANTIATE_TEST_SUITE_P(All, Cm, testing::Values(Kind::infiniband, Kind::roce, Kind::iwarp));

class Iwarp : public testing::Test {
 protected:
  void SetUp() override { rig_.handshake(); }
  CmRig rig_{Kind::iwarp};
};

TEST_F(Iwarp, SendWithoutAReceiveEndsTheConnection) {
  ASSERT_EQ(rig_.a->post({.opcode = IBV_WR_SEND}, rig_.a->piece(8)), 0);
  EXPECT_NE(rig_.a->next().status, IBV_WC_SUCCESS);
  rig_.passive.expect(RDMA_CM_EVENT_DISCONNECTED);
  EXPECT_EQ(rig_.broken(), Rules{Rule::no_receive});
}

TEST_F(Iwarp, PassiveSideMustNotSendFirst) {
  ASSERT_EQ(rig_.b->post(rig_.a->as_target(IBV_WR_RDMA_WRITE), rig_.b->piece(8)), 0);
  EXPECT_EQ(rig_.broken(), Rules{Rule::passive_sent_first});
}

TEST_F(Iwarp, DestinationOfAReadNeedsRemoteWrite) {
  Side& a = *rig_.a;
  a.mr.reset(ibv_reg_mr(a.pd.get(), a.buffer.data(), a.buffer.size(), IBV_ACCESS_LOCAL_WRITE));
  EXPECT_EQ(rig_.run(IBV_WR_RDMA_READ, 8), IBV_WC_LOC_PROT_ERR);
  EXPECT_EQ(rig_.broken(), Rules{Rule::local_access});
}

TEST_F(Iwarp, HasNoImmediatesAtomicsOrSharedQueues) {
  for (const ibv_wr_opcode opcode : {IBV_WR_SEND_WITH_IMM, IBV_WR_ATOMIC_FETCH_AND_ADD}) {
    EXPECT_EQ(rig_.a->post(rig_.b->as_target(opcode), rig_.a->piece(8)), EINVAL);
    EXPECT_EQ(rig_.broken(), Rules{Rule::bad_work_request});
  }
  ibv_srq_init_attr init{.attr = {.max_wr = 1, .max_sge = 1}};
  EXPECT_EQ(ibv_create_srq(rig_.a->pd.get(), &init) != nullptr ? 0 : errno, EOPNOTSUPP);
}

}  // namespace
}  // namespace adverb::model
