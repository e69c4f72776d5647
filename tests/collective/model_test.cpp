// Collectives on the verbs model, where each rank is a thread with a device of its own.

#include <sys/resource.h>

#include "tests/collective/results.hpp"
#include "tests/model/model.hpp"

namespace adverb::test {
namespace {

void on_model(const model::Profile& profile, Job job, const std::function<void(Rank&)>& script) {
  const model::Fabric fabric(profile, job.size);
  job.threads = true;
  job.configure = [&](Config& config, int rank) {
    config.set("TRANSPORT", "verbs").set("DEVICE", fabric.name(rank)).set("TIMEOUT", "3min");
  };
  run(job, [&](Rank& rank) {
    script(rank);
    expect_transport(rank.group, "verbs");
  });
  for (const model::Violation& violation : fabric.finish()) {
    ADD_FAILURE() << violation;
  }
  EXPECT_EQ(fabric.counters().rnr_events, 0U);
}

TEST(OnTheModel, EveryFabricGivesWhatAPlainLoopDoes) {
  for (const model::Profile& profile : {model::infiniband(), model::roce(), model::iwarp()}) {
    on_model(profile, {.size = 3},
             [](Rank& rank) { check_every_collective(rank.group, {0, 7, 50'001}); });
  }
}

TEST(OnTheModel, TheCardReadsAnAllreducesPieces) {
  on_model(model::infiniband(), {.size = 2},
           [](Rank& rank) { expect_allreduce_by(rank.group, "rendezvous"); });
}

TEST(Crowd, SixtyFourRanksGiveWhatAPlainLoopDoes) {
  // The 2,016 connections of an all-to-all have both their ends in this process.
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  on_model(model::infiniband(), {.size = 64}, [](Rank& rank) {
    check_every_collective(rank.group, {0, 3, 301});
    for (const std::uint32_t operation : {ADV_BROADCAST, ADV_REDUCE, ADV_ALLREDUCE}) {
      const Trial::Buffers buffers({64, operation, 20'001, 63}, rank.me);
      rank.group.run(buffers.call).wait();
      EXPECT_TRUE(buffers.check());
    }
  });
}

}  // namespace
}  // namespace adverb::test
