#include "launch/environment.hpp"

#include <gtest/gtest.h>

#include <set>

#include "launch/venue.hpp"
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

const Entries kTorchOfOne{"RANK=0", "WORLD_SIZE=1", "MASTER_ADDR=head", "MASTER_PORT=29500"};
const Entries kTorchrunOfOne = kTorchOfOne + Entries{"TORCHELASTIC_RUN_ID=none"};
const Entries kMpirun = kPmix + Entries{"OMPI_COMM_WORLD_RANK=1", "OMPI_COMM_WORLD_SIZE=2"};
const Entries kMpirunOfOne{"PMIX_RANK=0", "PMIX_NAMESPACE=1234", "OMPI_COMM_WORLD_SIZE=1"};
const Entries kPmiOfOne{"PMI_FD=9", "PMI_RANK=0", "PMI_SIZE=1"};
const Entries kStepOfOne = Entries{"SLURM_PROCID=0", "SLURM_STEP_NUM_TASKS=1"} + kStep;

Variables variables_of(const Entries& entries) {
  return Variables({entries.begin(), entries.end()});
}

// `outer` has been inherited from the parent, which is the launcher of `entries`.
Plan plan_of(const Entries& entries, const Entries& outer = {}) {
  return detect(variables_of(entries + outer), std::vector{variables_of(outer)});
}

std::string refusal_of(const Entries& entries, const Entries& outer = {}) {
  try {
    return std::string("accepted as ") + name_of(plan_of(entries, outer).launcher);
  } catch (const os::Error& error) {
    EXPECT_EQ(error.code(), ADV_ERR_BAD_SETTING);
    return error.message();
  }
}

TEST(Environment, UsualOrderDecidesWhereAncestorsDoNot) {
  EXPECT_EQ(plan_of(kStep + kPmi + kPmix + kTorchrun).launcher, Launcher::kTorchrun);
  EXPECT_EQ(plan_of(kStep + kPmi + kPmix).launcher, Launcher::kPmix);
  EXPECT_EQ(plan_of(kStep + kPmi + kSlurmPmix).launcher, Launcher::kPmi);
  EXPECT_EQ(plan_of(kStep + kPmi).launcher, Launcher::kPmi);
  EXPECT_EQ(plan_of(kStep).launcher, Launcher::kSlurm);
  EXPECT_EQ(plan_of({"RANKS=2", "RANK=0", "WORLD_SIZE=1", "PMIX_RANK="}).launcher, Launcher::kNone);
  EXPECT_EQ(plan_of({}).launcher, Launcher::kNone);
}

TEST(Environment, InnermostLauncherWinsInEveryNesting) {
  const std::vector<std::tuple<Launcher, Entries, Entries>> launchers{
      {Launcher::kTorchrun, kTorchrun, kTorchrunOfOne},
      {Launcher::kPmix, kMpirun, kMpirunOfOne},
      {Launcher::kPmi, kPmi, kPmiOfOne},
      {Launcher::kSlurm, kStep, kStepOfOne}};
  for (const auto& [inner, inner_several, inner_one] : launchers) {
    for (const auto& [outer, outer_several, outer_one] : launchers) {
      SCOPED_TRACE(std::string(name_of(inner)) + " in " + name_of(outer));
      if (inner == outer) {
        continue;
      }
      for (const Entries& inherited : {outer_several, outer_one}) {
        EXPECT_EQ(plan_of(inner_several, inherited).launcher, inner);
        EXPECT_EQ(plan_of(inner_one, inherited).launcher, inner);
      }
      // Both at once, as srun passes them on: the larger job, or a refusal.
      const std::string outcome = refusal_of(inner_several + outer_one);
      EXPECT_TRUE(outcome == std::string("accepted as ") + name_of(inner) ||
                  outcome.find("=1 stands for a job of one process") != std::string::npos)
          << outcome;
    }
  }
}

TEST(Environment, TorchsVariablesByHandNeverSplitAJobIntoGroupsOfOne) {
  for (const Entries& outer : {kMpirun, kPmix, kPmi, kStep, Entries{"MV2_COMM_WORLD_SIZE=2"},
                               Entries{"PMI_PORT=head:1"}}) {
    EXPECT_TRUE(refusal_of(kTorchOfOne, outer).starts_with("WORLD_SIZE=1 stands for")) << outer[0];
  }
  EXPECT_EQ(plan_of(kTorchOfOne + kStepOfOne).size, 1U);
}

TEST(Environment, PmixOfUnknownSizeKeepsTheObjectionToOne) {
  EXPECT_NE(plan_of(kPmix + kStep).objection_to_one.find("SLURM_STEP_NUM_TASKS=4"),
            std::string::npos);
  EXPECT_EQ(plan_of(kPmix, kStep).objection_to_one, "");
}

TEST(Environment, MpiInitWithoutMpirunIsNoLauncher) {
  const Entries singleton{"PMIX_RANK=0", "PMIX_NAMESPACE=1234", "OMPI_MCA_ess=singleton"};
  // The parent is a wrapper script, so it has the launcher's variables too.
  EXPECT_EQ(plan_of(singleton, kTorchrun).launcher, Launcher::kTorchrun);
  EXPECT_EQ(plan_of(singleton, kStep).launcher, Launcher::kSlurm);
  EXPECT_EQ(plan_of(singleton).size, 1U);
  EXPECT_EQ(plan_of(kMpirun, singleton).launcher, Launcher::kPmix);
}

TEST(Environment, PmixOfAnOuterStepIsIgnored) {
  EXPECT_EQ(plan_of(Entries{"SLURM_STEP_ID=10"} + kStep + kSlurmPmix).launcher, Launcher::kSlurm);
}

TEST(Environment, EachSchedulersJobIdTellsJobsApartUnlessTheRunIsNamed) {
  const auto differs = [](const Entries& first, const Entries& second) {
    return !difference(plan_of(first + kTorchrun).ids, plan_of(second + kTorchrun).ids).empty();
  };
  for (const std::string name : {"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "LSB_JOBINDEX", "JOB_ID",
                                 "SGE_TASK_ID", "FLUX_JOB_ID"}) {
    SCOPED_TRACE(name);
    const std::string one = name + "=1";
    const std::string two = name + "=2";
    EXPECT_TRUE(differs({one.c_str()}, {two.c_str()}));
    EXPECT_FALSE(differs({one.c_str()}, {one.c_str()}));
    EXPECT_FALSE(differs({one.c_str()}, {}));
    const char* const unnamed = "TORCHELASTIC_RUN_ID=none";
    EXPECT_TRUE(differs({one.c_str(), unnamed}, {two.c_str(), unnamed}));
    const char* const named = "TORCHELASTIC_RUN_ID=both";
    EXPECT_FALSE(differs({one.c_str(), named}, {two.c_str(), named}));
  }
  EXPECT_TRUE(differs({"TORCHELASTIC_RUN_ID=a b"}, {}));
}

TEST(Environment, MpirunDoesWithoutPmixIfRankZerosHostIsKnown) {
  const auto hosts = [](const Entries& more) {
    return detect_without_pmix(variables_of(more + kMpirun)).value_or(Plan()).hosts;
  };
  EXPECT_EQ(hosts({"OMPI_COMM_WORLD_LOCAL_SIZE=2"}), std::vector<std::string>{"127.0.0.1"});
  EXPECT_EQ(hosts({"MASTER_ADDR=head"}), std::vector<std::string>{"head"});
  EXPECT_TRUE(hosts({"OMPI_COMM_WORLD_LOCAL_SIZE=1"}).empty());
}

TEST(Environment, FirstTaskOfTheFirstNodeHostsAStepsMeeting) {
  EXPECT_TRUE(plan_of(kStep + Entries{"SLURM_NODEID=0", "SLURM_LOCALID=0"}).hosts_meeting);
  const Entries elsewhere{"SLURM_PROCID=0", "SLURM_NODEID=1", "SLURM_LOCALID=0"};
  EXPECT_FALSE(plan_of(elsewhere + kStep).hosts_meeting);
}

TEST(Environment, OnlySlurmsOwnPmixMayBeBypassed) {
  EXPECT_TRUE(plan_of(kStep + kSlurmPmix).by_srun);
  EXPECT_FALSE(plan_of(kStep + kPmix).by_srun);
  // That is the step of mpirun's one daemon.
  EXPECT_EQ(plan_of(Entries{"SLURM_STEP_NUM_TASKS=1"} + kStep + kPmix).size, 0U);
}

TEST(Environment, ReadsTorchrun) {
  const Plan plan = plan_of(kTorchrun);
  EXPECT_EQ(std::tuple(plan.rank, plan.size, plan.hosts.at(0), plan.store),
            std::tuple(1U, 3U, "head", false));
  EXPECT_EQ(plan.port, 29500);
  EXPECT_TRUE(plan_of(kTorchrun + Entries{"TORCHELASTIC_USE_AGENT_STORE=True"}).store);
  EXPECT_FALSE(plan_of(kTorchrun + Entries{"TORCHELASTIC_USE_AGENT_STORE=False"}).store);
  EXPECT_EQ(plan_of(Entries{"MASTER_ADDR=[::1]"} + kTorchrun).hosts.at(0), "::1");
}

TEST(Environment, EachStepHasItsOwnPortsAndIds) {
  std::set<std::uint16_t> ports;
  std::set<JobIds> ids;
  for (const char* change : {"", "SLURM_STEP_ID=1", "SLURM_JOB_ID=8", "SLURM_JOB_ID=4294967295"}) {
    const Plan plan = plan_of(Entries{change} + kStep);
    EXPECT_EQ(std::tuple(plan.rank, plan.size, plan.hosts.at(0)), std::tuple(3U, 4U, "n08"));
    const std::vector<std::uint16_t> own = derive_ports(plan.port_seed, {});
    ports.insert(own.begin(), own.end());
    ids.insert(plan.ids);
  }
  EXPECT_EQ(ids.size(), 4U);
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
