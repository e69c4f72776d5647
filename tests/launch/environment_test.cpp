#include "launch/environment.hpp"

#include <gtest/gtest.h>

#include <set>

#include "os/error.hpp"

namespace adverb::launch {
namespace {

using Entries = std::vector<const char*>;

// Of two entries with one name, the first counts.
Entries operator+(Entries left, const Entries& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

const Entries kTorchrun{"RANK=1", "WORLD_SIZE=3", "MASTER_ADDR=head", "MASTER_PORT=29500"};
const Entries kPmix{"PMIX_RANK=1", "PMIX_NAMESPACE=1234"};
const Entries kSlurmPmix{"PMIX_RANK=1", "PMIX_NAMESPACE=slurm.pmix.7.0"};
const Entries kPmi{"PMI_FD=9", "PMI_RANK=2", "PMI_SIZE=4"};
const Entries kStep{"SLURM_JOB_ID=7", "SLURM_STEP_ID=0", "SLURM_PROCID=3", "SLURM_STEP_NUM_TASKS=4",
                    "SLURM_STEP_NODELIST=n[08-09]"};

Plan plan_of(Entries entries) {
  entries.push_back(nullptr);
  return detect(entries.data());
}

std::string refusal_of(const Entries& entries) {
  try {
    return std::string("accepted as ") + name_of(plan_of(entries).launcher);
  } catch (const os::Error& error) {
    EXPECT_EQ(error.code(), ADV_ERR_BAD_SETTING);
    return error.message();
  }
}

TEST(Environment, InnermostLauncherWins) {
  EXPECT_EQ(plan_of(kStep + kPmi + kPmix + kTorchrun).launcher, Launcher::kTorchrun);
  EXPECT_EQ(plan_of(kStep + kPmi + kPmix).launcher, Launcher::kPmix);
  EXPECT_EQ(plan_of(kStep + kPmi + kSlurmPmix).launcher, Launcher::kPmi);
  EXPECT_EQ(plan_of(kStep + kPmi).launcher, Launcher::kPmi);
  EXPECT_EQ(plan_of(kStep).launcher, Launcher::kSlurm);
  EXPECT_EQ(plan_of({"RANKS=2", "RANK=0", "WORLD_SIZE=1", "PMIX_RANK="}).launcher, Launcher::kNone);
  EXPECT_EQ(detect(nullptr).launcher, Launcher::kNone);
}

TEST(Environment, OnlySlurmsOwnPmixMayBeBypassed) {
  EXPECT_TRUE(plan_of(kStep + kSlurmPmix).by_srun);
  EXPECT_FALSE(plan_of(kStep + kPmix).by_srun);
  // That is the step of mpirun's one daemon.
  EXPECT_EQ(plan_of(Entries{"SLURM_STEP_NUM_TASKS=1"} + kStep + kPmix).size, 0U);
}

TEST(Environment, ReadsTorchrun) {
  const Plan plan = plan_of(kTorchrun);
  EXPECT_EQ(std::tuple(plan.rank, plan.size, plan.host, plan.store),
            std::tuple(1U, 3U, "head", false));
  EXPECT_EQ(plan.ports, std::vector<std::uint16_t>{29500});
  EXPECT_TRUE(plan_of(kTorchrun + Entries{"TORCHELASTIC_USE_AGENT_STORE=True"}).store);
  EXPECT_FALSE(plan_of(kTorchrun + Entries{"TORCHELASTIC_USE_AGENT_STORE=False"}).store);
  EXPECT_NE(plan_of(kTorchrun + Entries{"TORCHELASTIC_RUN_ID=a b"}).token, plan.token);
  EXPECT_EQ(plan_of(Entries{"MASTER_ADDR=[::1]"} + kTorchrun).host, "::1");
}

TEST(Environment, EachStepHasItsOwnPortsAndToken) {
  std::set<std::uint16_t> ports;
  std::set<std::string> tokens;
  for (const char* change : {"", "SLURM_STEP_ID=1", "SLURM_JOB_ID=8", "SLURM_JOB_ID=4294967295"}) {
    const Plan plan = plan_of(Entries{change} + kStep);
    EXPECT_EQ(std::tuple(plan.rank, plan.size, plan.host), std::tuple(3U, 4U, "n08"));
    ports.insert(plan.ports.begin(), plan.ports.end());
    tokens.insert(plan.token);
  }
  EXPECT_EQ(tokens.size(), 4U);
  EXPECT_EQ(ports.size(), 16U);
  EXPECT_GE(*ports.begin(), 20000);
  EXPECT_LT(*ports.rbegin(), 29000);
}

TEST(Environment, BatchScriptAndInteractiveStepAreAlone) {
  for (const char* step : {"SLURM_STEP_ID=", "SLURM_STEP_ID=4294967290", "SLURM_STEP_ID=-6"}) {
    EXPECT_EQ(plan_of(Entries{step, "SLURM_NTASKS=4"} + kStep).launcher, Launcher::kNone) << step;
  }
}

TEST(Environment, StepServesWhereOtherVariablesAgreeWithIt) {
  EXPECT_EQ(plan_of(kStep + Entries{"WORLD_SIZE=4", "PMI_SIZE=4"}).launcher, Launcher::kSlurm);
}

TEST(Environment, RefusalNamesVariableAndValue) {
  const std::vector<std::pair<Entries, std::string>> cases{
      {Entries{"RANK=3"} + kTorchrun, "RANK is \"3\". It must be a number from 0 to 2."},
      {Entries{"RANK=-1"} + kTorchrun, "RANK is \"-1\"."},
      {Entries{"RANK=1\x1b"} + kTorchrun, R"(RANK is "1\x1b".)"},
      {Entries{"WORLD_SIZE=0"} + kTorchrun, "WORLD_SIZE is \"0\"."},
      {Entries{"WORLD_SIZE=4294967299"} + kTorchrun, "WORLD_SIZE is \"4294967299\"."},
      {Entries{"MASTER_PORT=65536"} + kTorchrun, "MASTER_PORT is \"65536\"."},
      {Entries{"MASTER_ADDR=head:1"} + kTorchrun, "MASTER_ADDR is \"head:1\"."},
      {Entries{"MASTER_PORT="} + kTorchrun, "WORLD_SIZE is 3, but these are not set: MASTER_PORT."},
      {Entries{"PMI_RANK="} + kPmi, "PMI_RANK is not set."},
      {Entries{"PMI_FD="} + kPmi, "PMI_SIZE is 4, but PMI_FD is not set."},
      {{"PMI_PORT=head:1"}, "PMI_PORT is set"},
      {Entries{"SLURM_STEP_NODELIST=n[1"} + kStep, "SLURM_STEP_NODELIST is \"n[1\"."},
      {Entries{"OMPI_COMM_WORLD_SIZE=8"} + kStep, "OMPI_COMM_WORLD_SIZE is 8, but PMIX_RANK"},
  };
  for (const auto& [entries, start] : cases) {
    EXPECT_EQ(refusal_of(entries).substr(0, start.size()), start);
  }
}

TEST(Environment, FirstHostOfAList) {
  EXPECT_EQ(first_host("a"), "a");
  EXPECT_EQ(first_host("gpu-a.site,b[1-2]"), "gpu-a.site");
  EXPECT_EQ(first_host("n[007,010-012],m"), "n007");
  EXPECT_EQ(first_host("r[2-3]n[05]-ib"), "r2n05-ib");
  for (const char* bad : {"", ",a", "n[", "n[]", "n[a]", "n[1-2", "n]", "a b"}) {
    EXPECT_EQ(first_host(bad), "") << bad;
  }
}

}  // namespace
}  // namespace adverb::launch
