// What a device may offer: thread domains and relaxed ordering.
#include <thread>

#include "tests/model/rig.hpp"

namespace adverb::model {
namespace {

using OwnedQp = Owned<ibv_qp, ibv_destroy_qp>;

struct Domain {
  explicit Domain(const Side& owner) : side(owner) {
    ibv_td_init_attr plain{};
    td.reset(ibv_alloc_td(side.context.get(), &plain));
    ibv_parent_domain_init_attr parts{.pd = side.pd.get(), .td = td.get()};
    parent.reset(ibv_alloc_parent_domain(side.context.get(), &parts));
  }

  [[nodiscard]] OwnedQp make_qp() const {
    ibv_qp_init_attr init{.send_cq = side.cq.get(),
                          .recv_cq = side.cq.get(),
                          .cap = {4, 4, 1, 1, 0},
                          .qp_type = IBV_QPT_RC};
    return OwnedQp(ibv_create_qp(parent.get(), &init));
  }

  const Side& side;
  Owned<ibv_td, ibv_dealloc_td> td;
  Owned<ibv_pd, ibv_dealloc_pd> parent;
};

TEST(ThreadDomains, QueuePairUsesTheKeysOfItsProtectionDomain) {
  Rig rig;
  const Domain domain(*rig.a);
  rig.a->qp = domain.make_qp();
  rig.connect();
  EXPECT_EQ(rig.run(IBV_WR_RDMA_READ, 100), IBV_WC_SUCCESS);
  EXPECT_EQ(rig.fabric.counters(0).unlocked_doorbells, 1U);
  rig.a->qp.reset();
}

TEST(ThreadDomains, RunOutOrAreNotOffered) {
  for (const uint32_t count : {0, 1}) {
    const Rig rig({.thread_domains = count});
    const Domain first(*rig.a);
    EXPECT_EQ(first.td != nullptr, count > 0);
    ibv_td_init_attr plain{};
    EXPECT_EQ(ibv_alloc_td(rig.a->context.get(), &plain), nullptr);
    EXPECT_EQ(errno, count > 0 ? ENOMEM : EOPNOTSUPP);
  }
}

TEST(ThreadDomains, OutliveTheirParentDomainsAndThoseTheirQueuePairs) {
  Rig rig;
  rig.a->qp.reset();
  rig.a->mr.reset();
  const Domain domain(*rig.a);
  const OwnedQp qp = domain.make_qp();
  EXPECT_EQ(ibv_dealloc_pd(domain.parent.get()), EBUSY);
  EXPECT_EQ(ibv_dealloc_td(domain.td.get()), EBUSY);
  EXPECT_EQ(ibv_dealloc_pd(rig.a->pd.get()), EBUSY);
  EXPECT_EQ(rig.fabric.take(Rule::destroyed_in_use), 3U);
}

TEST(ThreadDomains, SecondThreadInsideOneIsCaught) {
  Rig rig;
  const Domain shared(*rig.a);
  const Domain separate(*rig.a);
  const OwnedQp sibling = shared.make_qp();
  const OwnedQp stranger = separate.make_qp();
  rig.fabric.hold_qps(0, true);
  std::thread held([qp = shared.make_qp()]() mutable { qp.reset(); });
  while (rig.fabric.take(Rule::thread_domain_shared) == 0) {
    ibv_post_send(sibling.get(), nullptr, nullptr);
  }
  const auto caught_of_three = [&rig](const OwnedQp& qp) {
    for (int count = 0; count < 3; ++count) {
      ibv_post_recv(qp.get(), nullptr, nullptr);
    }
    return rig.fabric.take(Rule::thread_domain_shared);
  };
  // The held thread may have met this one too, and reports that once, at any time.
  EXPECT_LE(caught_of_three(stranger), 1U);
  EXPECT_GE(caught_of_three(sibling), 3U);
  rig.fabric.hold_qps(0, false);
  held.join();
  rig.fabric.take(Rule::thread_domain_shared);
  EXPECT_EQ(caught_of_three(sibling), 0U);
}

TEST(RelaxedOrdering, LeavesOverlappingWritesUndefinedUntilAReceiveCompletes) {
  ConnectedRig rig;
  Side& target = *rig.b;
  target.mr.reset(ibv_reg_mr(target.pd.get(), target.buffer.data(), target.buffer.size(),
                             kAllRights | IBV_ACCESS_RELAXED_ORDERING));
  EXPECT_TRUE(rig.fabric.registered(1).at(0).relaxed);
  for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_SEND, IBV_WR_RDMA_WRITE}) {
    ASSERT_EQ(rig.run(opcode, 100), IBV_WC_SUCCESS);
  }
  EXPECT_EQ(rig.broken(), Rules{});
  ASSERT_EQ(rig.run(IBV_WR_RDMA_WRITE, 1), IBV_WC_SUCCESS);
  EXPECT_EQ(rig.broken(), Rules{Rule::unordered_writes});
}

TEST(RelaxedOrdering, IsRefusedByTheOldEntryPoint) {
  Rig rig;
  EXPECT_EQ((ibv_reg_mr)(rig.a->pd.get(), rig.a->buffer.data(), 1, IBV_ACCESS_RELAXED_ORDERING),
            nullptr);
  EXPECT_EQ(rig.broken(), Rules{Rule::bad_registration});
}

}  // namespace
}  // namespace adverb::model
