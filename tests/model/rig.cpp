#include "tests/model/rig.hpp"

#include <array>
#include <chrono>

namespace adverb::model {

Side::Side(int device, const Shape& shape) {
  const Owned<ibv_device*, ibv_free_device_list> list(ibv_get_device_list(nullptr));
  context.reset(ibv_open_device(list.get()[device]));
  fcntl(context->async_fd, F_SETFL, O_NONBLOCK);
  pd.reset(ibv_alloc_pd(context.get()));
  mr.reset(ibv_reg_mr(pd.get(), buffer.data(), buffer.size(), kAllRights));
  channel.reset(ibv_create_comp_channel(context.get()));
  cq.reset(ibv_create_cq(context.get(), shape.cqe, this, channel.get(), 0));
  if (shape.srq) {
    ibv_srq_init_attr init{.attr = {.max_wr = shape.slots, .max_sge = 1}};
    srq.reset(ibv_create_srq(pd.get(), &init));
  }
  ibv_qp_init_attr init{.send_cq = cq.get(),
                        .recv_cq = cq.get(),
                        .srq = srq.get(),
                        .cap = {shape.slots, shape.slots, 2, 2, 64},
                        .qp_type = IBV_QPT_RC};
  qp.reset(ibv_create_qp(pd.get(), &init));
}

ibv_qp_attr Side::aim_at(const Side& peer) const {
  constexpr uint8_t kRoceV2Gid = 5;
  ibv_port_attr port{};
  EXPECT_EQ(ibv_query_port(peer.context.get(), 1, &port), 0);
  ibv_qp_attr attr{.path_mtu = port.active_mtu,
                   .rq_psn = peer.qp->qp_num,
                   .sq_psn = qp->qp_num,
                   .dest_qp_num = peer.qp->qp_num,
                   .qp_access_flags = kAllRights,
                   .ah_attr = {.dlid = port.lid, .port_num = 1},
                   .max_rd_atomic = 4,
                   .max_dest_rd_atomic = 4,
                   .min_rnr_timer = 12,
                   .port_num = 1,
                   .timeout = 24,
                   .retry_cnt = 7,
                   .rnr_retry = 7};
  if ((port.flags & IBV_QPF_GRH_REQUIRED) != 0) {
    ibv_global_route& grh = attr.ah_attr.grh;
    attr.ah_attr.is_global = 1;
    grh.hop_limit = 64;
    grh.sgid_index = port.link_layer == IBV_LINK_LAYER_ETHERNET ? kRoceV2Gid : 0;
    EXPECT_EQ(ibv_query_gid(peer.context.get(), 1, grh.sgid_index, &grh.dgid), 0);
  }
  return attr;
}

int Side::bring_up(ibv_qp_attr attr, ibv_qp_state last) const {
  constexpr std::array<int, 4> kMasks{0, IBV_QP_ACCESS_FLAGS | IBV_QP_PORT | IBV_QP_PKEY_INDEX,
                                      IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_AV |
                                          IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER |
                                          IBV_QP_MAX_DEST_RD_ATOMIC,
                                      IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                          IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC};
  int error = 0;
  while (error == 0 && qp->state < last) {
    attr.qp_state = static_cast<ibv_qp_state>(qp->state + 1);
    error = ibv_modify_qp(qp.get(), &attr, IBV_QP_STATE | kMasks.at(attr.qp_state));
  }
  return error;
}

ibv_sge Side::piece(uint32_t length, uint32_t offset) {
  return {reinterpret_cast<uintptr_t>(buffer.data()) + offset, length, mr->lkey};
}

int Side::receive(ibv_sge sge, uint64_t id) const {
  ibv_recv_wr wr{.wr_id = id, .sg_list = &sge, .num_sge = 1};
  ibv_recv_wr* bad = nullptr;
  return srq ? ibv_post_srq_recv(srq.get(), &wr, &bad) : ibv_post_recv(qp.get(), &wr, &bad);
}

int Side::post(ibv_send_wr wr, ibv_sge sge) const {
  wr.sg_list = &sge;
  wr.num_sge = 1;
  ibv_send_wr* bad = nullptr;
  const int error = ibv_post_send(qp.get(), &wr, &bad);
  EXPECT_EQ(bad != nullptr, error != 0);
  return error;
}

ibv_send_wr Side::as_target(ibv_wr_opcode opcode) {
  ibv_send_wr wr{.opcode = opcode, .send_flags = IBV_SEND_SIGNALED};
  if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
    wr.wr.atomic = {.remote_addr = piece(0).addr, .rkey = mr->rkey};
  } else {
    wr.wr.rdma = {piece(0).addr, mr->rkey};
  }
  return wr;
}

ibv_wc Side::next() const {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(kPatienceMs);
  ibv_wc wc{.status = IBV_WC_GENERAL_ERR};
  while (ibv_poll_cq(cq.get(), 1, &wc) == 0 && std::chrono::steady_clock::now() < deadline) {
  }
  return wc;
}

bool Side::idle() const {
  ibv_wc wc{};
  return ibv_poll_cq(cq.get(), 1, &wc) == 0;
}

std::vector<ibv_event_type> Side::events() const {
  std::vector<ibv_event_type> types;
  for (ibv_async_event event{}; ibv_get_async_event(context.get(), &event) == 0;) {
    types.push_back(event.event_type);
    ibv_ack_async_event(&event);
  }
  EXPECT_EQ(errno, EAGAIN);
  return types;
}

Rig::Rig(const Profile& profile, const Shape& shape)
    : fabric(profile), a(std::make_unique<Side>(0, shape)), b(std::make_unique<Side>(1, shape)) {
  std::iota(a->buffer.begin(), a->buffer.end(), uint8_t{1});
}

Rig::~Rig() {
  a.reset();
  b.reset();
  for (const Violation& violation : fabric.finish()) {
    ADD_FAILURE() << violation;
  }
}

void Rig::connect() const {
  ASSERT_EQ(a->bring_up(a->aim_at(*b)), 0);
  ASSERT_EQ(b->bring_up(b->aim_at(*a)), 0);
}

ibv_wc_status Rig::run(ibv_wr_opcode opcode, uint32_t length) {
  if (opcode == IBV_WR_SEND) {
    EXPECT_EQ(b->receive(b->piece(length)), 0);
  }
  EXPECT_EQ(a->post(b->as_target(opcode), a->piece(length)), 0);
  return a->next().status;
}

Rules Rig::broken() {
  Rules rules;
  for (const Violation& violation : fabric.violations()) {
    if (fabric.take(violation.rule) > 0) {
      rules.push_back(violation.rule);
    }
  }
  return rules;
}

}  // namespace adverb::model
