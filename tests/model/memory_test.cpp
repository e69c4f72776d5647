// Keys, registration, and the lifetime of objects.
#include <sys/mman.h>
#include <unistd.h>

#include "tests/model/rig.hpp"

namespace adverb::model {
namespace {

OwnedMr register_buffer(Side& side, unsigned access) {
  return OwnedMr(ibv_reg_mr(side.pd.get(), side.buffer.data(), side.buffer.size(), access));
}

TEST(Keys, WrongLocalKeyOrRangeFails) {
  for (const bool wrong_key : {true, false}) {
    ConnectedRig rig;
    ASSERT_EQ(rig.run(IBV_WR_RDMA_WRITE, kBufferBytes), IBV_WC_SUCCESS);
    ibv_sge sge = rig.a->piece(kBufferBytes, wrong_key ? 0 : 1);
    sge.lkey = wrong_key ? rig.a->mr->rkey : sge.lkey;
    ASSERT_EQ(rig.a->post(rig.b->as_target(IBV_WR_RDMA_WRITE), sge), 0);
    EXPECT_EQ(rig.a->next().status, IBV_WC_LOC_PROT_ERR);
    EXPECT_EQ(rig.broken(), Rules{Rule::local_access});
  }
}

TEST(Keys, WrongRemoteKeyRangeOrRightsBreakBothEndsAndWriteNothing) {
  enum Flaw { local_key, other_domain, stale, range, rights };
  for (const Flaw flaw : {local_key, other_domain, stale, range, rights}) {
    SCOPED_TRACE(flaw);
    ConnectedRig rig;
    const OwnedMr read_only = register_buffer(*rig.b, IBV_ACCESS_REMOTE_READ);
    const std::array keys{rig.b->mr->lkey, rig.a->mr->rkey,
                          register_buffer(*rig.b, kAllRights)->rkey, rig.b->mr->rkey,
                          read_only->rkey};
    ibv_send_wr wr = rig.b->as_target(IBV_WR_RDMA_WRITE);
    wr.wr.rdma.rkey = keys.at(flaw);
    wr.wr.rdma.remote_addr += flaw == range ? kBufferBytes - 7 : 0;
    ASSERT_EQ(rig.a->post(wr, rig.a->piece(8)), 0);
    EXPECT_EQ(rig.a->next().status, IBV_WC_REM_ACCESS_ERR);
    EXPECT_EQ(rig.b->events(), std::vector{IBV_EVENT_QP_ACCESS_ERR});
    EXPECT_EQ(rig.b->buffer, std::vector<uint8_t>(kBufferBytes));
    EXPECT_EQ(rig.broken(), Rules{Rule::remote_access});
  }
}

TEST(Registration, RemoteWriteNeedsLocalWrite) {
  Rig rig;
  EXPECT_TRUE(register_buffer(*rig.a, IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE));
  EXPECT_EQ(rig.broken(), Rules{});
  EXPECT_FALSE(register_buffer(*rig.a, IBV_ACCESS_REMOTE_WRITE));
  EXPECT_EQ(rig.broken(), Rules{Rule::bad_registration});
}

TEST(Registration, PagesThatCannotBePinnedGiveEfault) {
  const Rig rig;
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const auto attempt = [&](int protection, int sharing, unsigned access) {
    void* start = mmap(nullptr, page, protection, sharing | MAP_ANONYMOUS, -1, 0);
    const int error = OwnedMr(ibv_reg_mr(rig.a->pd.get(), start, page, access)) ? 0 : errno;
    munmap(start, page);
    return error;
  };
  EXPECT_EQ(attempt(PROT_READ | PROT_WRITE, MAP_SHARED, kAllRights), 0);
  EXPECT_EQ(attempt(PROT_READ, MAP_PRIVATE, IBV_ACCESS_REMOTE_READ), 0);
  EXPECT_EQ(attempt(PROT_READ, MAP_PRIVATE, IBV_ACCESS_LOCAL_WRITE), EFAULT);
  EXPECT_EQ(attempt(PROT_READ, MAP_SHARED, IBV_ACCESS_REMOTE_READ), EFAULT);
  EXPECT_EQ(attempt(PROT_NONE, MAP_PRIVATE, 0), EFAULT);
  EXPECT_EQ(OwnedMr(ibv_reg_mr(rig.a->pd.get(), nullptr, page, 0)) ? 0 : errno, EFAULT);
}

TEST(Registration, OverlapsCountAgainstTheMemlockLimitOfTheirOwnDevice) {
  Rig rig;
  const uint64_t once = rig.fabric.counters(0).locked_bytes;
  EXPECT_EQ(once % sysconf(_SC_PAGESIZE), 0U);
  rig.fabric.set_memlock(0, 2 * once);
  OwnedMr second = register_buffer(*rig.a, 0);
  EXPECT_TRUE(second);
  EXPECT_EQ(register_buffer(*rig.a, 0) ? 0 : errno, ENOMEM);
  EXPECT_TRUE(register_buffer(*rig.b, 0));
  second.reset();
  EXPECT_TRUE(register_buffer(*rig.a, 0));
}

TEST(Lifetime, DeregisteringMemoryWithWorkOutstandingIsCaught) {
  ConnectedRig rig;
  ASSERT_EQ(rig.run(IBV_WR_SEND, 8), IBV_WC_SUCCESS);
  rig.b->mr = register_buffer(*rig.b, kAllRights);
  EXPECT_EQ(rig.broken(), Rules{});
  ASSERT_EQ(rig.b->receive(rig.b->piece(8)), 0);
  rig.b->mr = register_buffer(*rig.b, kAllRights);
  EXPECT_EQ(rig.broken(), Rules{Rule::deregistered_in_use});
  rig.fabric.pause(0);
  ASSERT_EQ(rig.a->post(rig.b->as_target(IBV_WR_RDMA_WRITE), rig.a->piece(8)), 0);
  rig.a->mr.reset();
  EXPECT_EQ(rig.broken(), Rules{Rule::deregistered_in_use});
}

TEST(Lifetime, ObjectsInUseCannotBeDestroyed) {
  Rig rig(infiniband(), {.srq = true});
  EXPECT_EQ(ibv_destroy_cq(rig.a->cq.get()), EBUSY);
  EXPECT_EQ(ibv_destroy_srq(rig.a->srq.get()), EBUSY);
  EXPECT_EQ(ibv_destroy_comp_channel(rig.a->channel.get()), EBUSY);
  EXPECT_EQ(ibv_dealloc_pd(rig.a->pd.get()), EBUSY);
  EXPECT_EQ(ibv_close_device(rig.a->context.get()), -1);
  EXPECT_EQ(rig.fabric.take(Rule::destroyed_in_use), 5U);
}

TEST(Lifetime, WhatIsStillAliveAtTheEndIsALeak) {
  Rig rig;
  rig.b.reset();
  const std::vector<Violation> leaks = rig.fabric.finish();
  ASSERT_EQ(leaks.size(), 6U);
  EXPECT_EQ(leaks.back().rule, Rule::leak);
  EXPECT_EQ(leaks.back().text, "model_0: queue pairs never destroyed: 1");
}

}  // namespace
}  // namespace adverb::model
