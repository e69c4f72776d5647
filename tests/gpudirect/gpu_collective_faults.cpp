// Collectives that need the model: what the driver was asked to do, and its failures.
#include "tests/gpudirect/collectives.hpp"
#include "tests/gpudirect/models.hpp"

namespace adverb::conformance {
namespace {

CASE(GpuCollectives, AreReducedByKernels) {
  run_group(2, [](Side& side, const Group& group) {
    const Collective collective(group, {.count = kPipelined});
    side.sync();
    const model::cuda::Counters before = driver_model().counters();
    side.sync();
    collective.check(collective.post());
    side.sync();
    const model::cuda::Counters after = driver_model().counters();
    EXPECT_GT(after.kernels, before.kernels + 1);
    EXPECT_EQ(after.modules, target().model() ? 2U : 1U);
    EXPECT_EQ(after.bytes_to_host > before.bytes_to_host, reach() == Reach::kStaging);
    EXPECT_EQ(group.endpoint(1 - group.rank()).path().transport, target().transport);
  });
}

// Where the sides are threads, they share the model's faults.
CASE_IF(GpuCollectives, FailOnEveryRankIfAKernelDoes, !target().model()) {
  run_group(3, [](Side&, const Group& group) {
    const Collective collective(group, {.count = kPipelined});
    if (group.rank() == 1) {
      driver_model().fail_next("cuLaunchKernel", CUDA_ERROR_LAUNCH_FAILED, 1);
    }
    Request request = collective.post();
    EXPECT_TRUE(says(request.try_wait().error, "rank 1"));
    EXPECT_TRUE(says(request.try_wait().error, "start a reduction"));
  });
}

// The model reports a kernel that runs after its memory was freed.
CASE_IF(GpuCollectives, ThatAreCancelledEndAfterTheirKernels, on_path("shm")) {
  run_group(2, [](Side& side, const Group& group) {
    try_out(group, {.count = 5});
    const Collective collective(group, {.count = 5, .host_rank = 1});
    const std::uint64_t before = driver_model().counters().kernels;
    driver_model().pause_kernels();
    Request request = collective.post();
    if (group.rank() == 1) {
      static_cast<void>(request.try_wait());
      return;
    }
    while (driver_model().counters().kernels == before) {
      side.engine.progress();
    }
    request.cancel();
    for (int turn = 0; turn < 100; ++turn) {
      side.engine.progress();
    }
    EXPECT_FALSE(request.test());
    driver_model().resume();
    EXPECT_TRUE(ends_with(request, Errc::cancelled));
  });
}

}  // namespace
}  // namespace adverb::conformance
