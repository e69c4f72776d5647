// Loading, addressing and injected faults.
#include <dlfcn.h>

#include "tests/model/rig.hpp"

namespace adverb::model {
namespace {

TEST(Loading, DlopenByTheRealNamesFindsTheModel) {
  const Fabric fabric(roce(), 3);
  const Owned<void, dlclose> verbs(dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL));
  const Owned<void, dlclose> cm(dlopen("librdmacm.so.1", RTLD_NOW | RTLD_LOCAL));
  ASSERT_TRUE(verbs && cm);
  int count = 0;
  ibv_free_device_list(reinterpret_cast<decltype(&ibv_get_device_list)>(
      dlsym(verbs.get(), "ibv_get_device_list"))(&count));
  EXPECT_EQ(count, 3);
  EXPECT_NE(dlsym(cm.get(), "rdma_connect"), nullptr);
  EXPECT_EQ(dlsym(cm.get(), "rdma_connect"), dlsym(verbs.get(), "rdma_connect"));
}

TEST(Addressing, RoceTableHasGapsAndMovesWithTheAddress) {
  Rig rig(roce());
  std::array<ibv_gid_entry, 4> table{};
  ASSERT_EQ(ibv_query_gid_table(rig.b->context.get(), table.data(), table.size(), 0), 4);
  EXPECT_EQ(std::tuple(table[0].gid.raw[0], table[0].gid_type),
            std::tuple(0xfe, IBV_GID_TYPE_ROCE_V1));
  EXPECT_EQ(std::tuple(table[3].gid_index, table[3].gid.raw[15], table[3].gid_type),
            std::tuple(5U, 2, IBV_GID_TYPE_ROCE_V2));
  EXPECT_EQ(ibv_query_gid_ex(rig.b->context.get(), 1, 3, table.data(), 0), ENODATA);
  rig.connect();
  rig.fabric.set_address(1, 1, "127.9.9.9");
  EXPECT_EQ(rig.b->events(), std::vector{IBV_EVENT_GID_CHANGE});
  EXPECT_EQ(ibv_query_gid_ex(rig.b->context.get(), 1, 5, table.data(), 0), ENODATA);
  EXPECT_EQ(rig.run(IBV_WR_SEND, 8), IBV_WC_RETRY_EXC_ERR);
}

struct Mistake {
  Profile profile;
  void (*make)(ibv_qp_attr&);
  Rule rule;
};

TEST(Addressing, EachWrongAttributeLosesThePacketsAtEitherEnd) {
  const Profile partitions{.ports = {Port{.pkeys = {0xffff, 0x8001, 0}}}};
  const Profile routed{.ports = {Port{.grh_required = true}}};
  const std::vector<Mistake> mistakes{
      {infiniband(), [](ibv_qp_attr& a) { ++a.ah_attr.dlid; }, Rule::bad_address},
      {infiniband(), [](ibv_qp_attr& a) { a.dest_qp_num = 1; }, Rule::bad_address},
      {partitions, [](ibv_qp_attr& a) { a.pkey_index = 1; }, Rule::bad_address},
      {partitions, [](ibv_qp_attr& a) { a.pkey_index = 2; }, Rule::bad_address},
      {routed, [](ibv_qp_attr& a) { ++a.ah_attr.grh.dgid.raw[15]; }, Rule::bad_address},
      {roce(), [](ibv_qp_attr& a) { a.ah_attr.grh.sgid_index = 4; }, Rule::bad_address},
      {roce(), [](ibv_qp_attr& a) { a.ah_attr.grh.sgid_index = 1; }, Rule::bad_address},
      {roce(), [](ibv_qp_attr& a) { a.ah_attr.grh.hop_limit = 1; }, Rule::bad_address},
      {roce(), [](ibv_qp_attr& a) { a.sq_psn = a.rq_psn = 0; }, Rule::psn_mismatch},
      {roce(), [](ibv_qp_attr& a) { a.path_mtu = IBV_MTU_4096; }, Rule::mtu_mismatch},
  };
  for (const Mistake& mistake : mistakes) {
    SCOPED_TRACE(&mistake - mistakes.data());
    EXPECT_EQ(ConnectedRig(mistake.profile).run(IBV_WR_SEND, 2000), IBV_WC_SUCCESS);
    for (const bool at_sender : {true, false}) {
      Rig rig(mistake.profile);
      const Side& side = at_sender ? *rig.a : *rig.b;
      ibv_qp_attr attr = side.aim_at(at_sender ? *rig.b : *rig.a);
      mistake.make(attr);
      ASSERT_EQ(side.bring_up(attr), 0);
      rig.connect();
      EXPECT_EQ(rig.run(IBV_WR_SEND, 2000), IBV_WC_RETRY_EXC_ERR);
      EXPECT_EQ(rig.broken(), Rules{mistake.rule});
    }
  }
}

TEST(Addressing, ReadDepthMustNotExceedThePeers) {
  Rig rig;
  ibv_qp_attr attr = rig.a->aim_at(*rig.b);
  ++attr.max_rd_atomic;
  ASSERT_EQ(rig.a->bring_up(attr), 0);
  rig.connect();
  EXPECT_EQ(rig.run(IBV_WR_RDMA_READ, 8), IBV_WC_REM_INV_REQ_ERR);
  EXPECT_EQ(rig.broken(), Rules{Rule::rd_atomic_depth});
}

TEST(States, TransitionsNeedExactlyTheirAttributes) {
  Rig rig(roce());
  ibv_qp_attr attr = rig.a->aim_at(*rig.b);
  attr.qp_state = IBV_QPS_RTS;
  EXPECT_EQ(ibv_modify_qp(rig.a->qp.get(), &attr, IBV_QP_STATE), EINVAL);
  attr.qp_state = IBV_QPS_INIT;
  constexpr int kLacksAccess = IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX;
  EXPECT_EQ(ibv_modify_qp(rig.a->qp.get(), &attr, kLacksAccess), EINVAL);
  EXPECT_EQ(ibv_modify_qp(rig.a->qp.get(), &attr, kLacksAccess | IBV_QP_ACCESS_FLAGS | IBV_QP_QKEY),
            EINVAL);
  attr.ah_attr.is_global = 0;
  EXPECT_EQ(rig.a->bring_up(attr), EINVAL);
  EXPECT_EQ(rig.fabric.take(Rule::bad_modify_qp), 4U);
  EXPECT_EQ(rig.a->post({.opcode = IBV_WR_SEND}, rig.a->piece(8)), EINVAL);
  EXPECT_EQ(rig.broken(), Rules{Rule::bad_work_request});
}

TEST(States, SendIsRetriedUntilThePeerIsReady) {
  Rig rig;
  ASSERT_EQ(rig.a->bring_up(rig.a->aim_at(*rig.b)), 0);
  ASSERT_EQ(rig.a->post(rig.b->as_target(IBV_WR_RDMA_WRITE), rig.a->piece(8)), 0);
  rig.fabric.settle();
  EXPECT_TRUE(rig.a->idle());
  ASSERT_EQ(rig.b->bring_up(rig.b->aim_at(*rig.a), IBV_QPS_RTR), 0);
  EXPECT_EQ(rig.a->next().status, IBV_WC_SUCCESS);
  EXPECT_EQ(rig.b->events(), std::vector{IBV_EVENT_COMM_EST});
}

TEST(States, IwarpCannotBeConnectedByHand) {
  Rig rig(iwarp());
  EXPECT_EQ(rig.a->context->device->transport_type, IBV_TRANSPORT_IWARP);
  EXPECT_EQ(rig.a->bring_up(rig.a->aim_at(*rig.b)), EINVAL);
  EXPECT_EQ(rig.broken(), Rules{Rule::bad_modify_qp});
}

TEST(Faults, KilledProcessNeitherAnswersNorSends) {
  ConnectedRig rig;
  rig.fabric.kill(1);
  ASSERT_EQ(rig.b->post(rig.a->as_target(IBV_WR_RDMA_WRITE), rig.b->piece(8)), 0);
  EXPECT_EQ(rig.run(IBV_WR_RDMA_WRITE, 8), IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(std::pair(rig.a->buffer[0], rig.b->buffer[0]), std::pair(uint8_t{1}, uint8_t{0}));
}

TEST(Faults, PortEventsArriveAndADownPortLosesPackets) {
  ConnectedRig rig;
  rig.fabric.set_port_active(1, 1, false);
  EXPECT_TRUE(readable(rig.b->context->async_fd));
  EXPECT_EQ(rig.run(IBV_WR_RDMA_WRITE, 8), IBV_WC_RETRY_EXC_ERR);
  rig.fabric.set_port_active(1, 1, true);
  EXPECT_EQ(rig.b->events(), (std::vector{IBV_EVENT_PORT_ERR, IBV_EVENT_PORT_ACTIVE}));
  EXPECT_FALSE(readable(rig.b->context->async_fd));
}

TEST(Faults, RemovedDeviceFlushesAndCanOnlyBeClosed) {
  ConnectedRig rig;
  rig.fabric.remove(0);
  EXPECT_EQ(rig.a->events(), std::vector{IBV_EVENT_DEVICE_FATAL});
  EXPECT_EQ(rig.run(IBV_WR_RDMA_WRITE, 8), IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(ibv_alloc_pd(rig.a->context.get()) != nullptr ? 0 : errno, EIO);
}

TEST(Faults, RestoredDeviceOpensAgainButItsOldObjectsStayDead) {
  ConnectedRig rig;
  rig.fabric.remove(0);
  rig.fabric.restore(0);
  EXPECT_EQ(rig.a->events(), std::vector{IBV_EVENT_DEVICE_FATAL});
  EXPECT_EQ(ibv_alloc_pd(rig.a->context.get()) != nullptr ? 0 : errno, EIO);
  rig.a = std::make_unique<Side>(0, Shape{});
  rig.b = std::make_unique<Side>(1, Shape{});
  rig.connect();
  EXPECT_EQ(rig.run(IBV_WR_RDMA_WRITE, 8), IBV_WC_SUCCESS);
}

TEST(Faults, SilentPortRaisesNoEventAndHoldsWorkWhileItIsRetried) {
  for (const bool comes_back : {true, false}) {
    Rig rig;
    ibv_qp_attr attr = rig.a->aim_at(*rig.b);
    attr.timeout = comes_back ? 31 : 1;  // Hours, or microseconds.
    ASSERT_EQ(rig.a->bring_up(attr), 0);
    rig.connect();
    rig.fabric.set_port_silent(1, 1, true);
    ASSERT_EQ(rig.a->post(rig.b->as_target(IBV_WR_RDMA_WRITE), rig.a->piece(8)), 0);
    rig.fabric.settle();
    EXPECT_EQ(rig.b->buffer[0], 0);
    rig.fabric.set_port_silent(1, 1, !comes_back);
    EXPECT_EQ(rig.a->next().status, comes_back ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR);
    EXPECT_FALSE(readable(rig.b->context->async_fd));
  }
}

TEST(Faults, BlackHoleSwallowsOnlyLargePackets) {
  ConnectedRig rig;
  rig.fabric.drop_packets_above(1024);
  EXPECT_EQ(rig.run(IBV_WR_RDMA_WRITE, 1024), IBV_WC_SUCCESS);
  EXPECT_EQ(rig.run(IBV_WR_RDMA_WRITE, 1025), IBV_WC_RETRY_EXC_ERR);
}

TEST(Faults, ChosenCallFailsOnce) {
  Rig rig;
  rig.fabric.fail_next("ibv_query_device", EPERM, 1, 1);
  std::vector<int> results;
  for (const Side* side : {rig.a.get(), rig.b.get(), rig.a.get(), rig.b.get(), rig.b.get()}) {
    ibv_device_attr attr{};
    results.push_back(ibv_query_device(side->context.get(), &attr));
  }
  EXPECT_EQ(results, (std::vector{0, 0, 0, EPERM, 0}));
}

}  // namespace
}  // namespace adverb::model
