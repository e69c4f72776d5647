#include "launch/nesting.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "launch/words.hpp"
#include "os/text.hpp"

namespace adverb::launch {
namespace {

// Slurm numbers the batch script, the interactive shell and the like from here.
constexpr std::uint64_t kFirstSpecialStep = 0xfffffff0;

/// One launcher's variables, which say that it has started this process or an ancestor.
struct Claim {
  Launcher launcher;     ///< kNone if the variables show a job, but no way to meet it.
  const char* variable;  ///< Holds the job's size, or failing that shows the launcher.
  bool alone;            ///< The size is 1.
  std::size_t depth;     ///< How many ancestors in a row have these variables too.
};

// An inner srun without PMIx passes on the PMIx variables of an outer one.
bool is_of_another_step(const Variables& own) {
  return own.has("SLURM_STEP_ID") &&
         !own.text("PMIX_NAMESPACE").ends_with(fmt::format(".{}", own.text("SLURM_STEP_ID")));
}

// Open MPI's MPI_Init sets PMIx variables of its own in a process that mpirun has not started.
bool is_mpi_singleton(const Variables& own) {
  return own.text("OMPI_MCA_ess") == "singleton" && !own.has("OMPI_COMM_WORLD_SIZE");
}

// In the order in which launchers usually nest, the innermost first.
std::vector<Claim> find_claims(const Variables& own, std::span<const Variables> ancestors) {
  std::vector<Claim> claims;
  // A wrapper may give each process its own rank, so an ancestor need only have some `rank`.
  const auto add = [&](Launcher launcher, const char* rank, const char* size,
                       std::initializer_list<const char*> marks) {
    const auto shares = [&](const Variables& ancestor) {
      const auto same = [&](const char* name) { return ancestor.text(name) == own.text(name); };
      return ancestor.has(rank) == own.has(rank) && same(size) && std::ranges::all_of(marks, same);
    };
    const auto depth = std::ranges::find_if_not(ancestors, shares) - ancestors.begin();
    claims.push_back({launcher, own.has(size) ? size : rank, to_number(own.text(size)) == 1U,
                      static_cast<std::size_t>(depth)});
  };
  const auto if_usable = [](bool usable, Launcher launcher) {
    return usable ? launcher : Launcher::kNone;
  };
  const bool slurms_pmix = own.has("PMIX_RANK") && has_slurms_pmix(own);
  const bool other_pmix = own.has("PMIX_RANK") && !slurms_pmix && !is_mpi_singleton(own);

  if (own.has("WORLD_SIZE")) {
    add(if_usable(lacking_for_torchrun(own).empty(), Launcher::kTorchrun), "RANK", "WORLD_SIZE",
        {"MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID"});
  }
  if (other_pmix) {
    add(Launcher::kPmix, "PMIX_RANK", "OMPI_COMM_WORLD_SIZE", {"PMIX_NAMESPACE"});
  } else if (own.has("OMPI_COMM_WORLD_SIZE")) {
    add(Launcher::kNone, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", {});
  }
  if (own.has("PMI_FD") || own.has("PMI_SIZE")) {
    add(if_usable(own.has("PMI_FD"), Launcher::kPmi), "PMI_FD", "PMI_SIZE", {"PMI_JOBID"});
  }
  if (slurms_pmix && !is_of_another_step(own)) {
    add(Launcher::kPmix, "PMIX_RANK", "SLURM_STEP_NUM_TASKS", {"PMIX_NAMESPACE"});
  }
  if (in_job_step(own)) {
    add(Launcher::kSlurm, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS",
        {"SLURM_JOB_ID", "SLURM_STEP_ID"});
  }
  for (const char* name : {"MV2_COMM_WORLD_SIZE", "PMI_PORT"}) {
    if (own.has(name)) {
      add(Launcher::kNone, name, name, {});
    }
  }
  return claims;
}

}  // namespace

const char* name_of(Launcher launcher) noexcept {
  switch (launcher) {
    case Launcher::kTorchrun:
      return "torchrun";
    case Launcher::kPmix:
      return "pmix";
    case Launcher::kPmi:
      return "pmi";
    case Launcher::kSlurm:
      return "slurm";
    case Launcher::kMpirun:
      return "mpirun";
    case Launcher::kNone:
      break;
  }
  return "none";
}

Innermost find_innermost(const Variables& own, std::span<const Variables> ancestors) {
  const std::vector<Claim> claims = find_claims(own, ancestors);
  const Claim* inner = nullptr;
  for (const Claim& claim : claims) {
    if (claim.launcher != Launcher::kNone && (inner == nullptr || claim.depth < inner->depth)) {
      inner = &claim;
    }
  }
  if (inner == nullptr) {
    return {};
  }
  // An image or a container's hook may set torch's variables at any depth, knowing of no launcher.
  const bool depth_counts =
      inner->launcher != Launcher::kTorchrun || own.has("TORCHELASTIC_RUN_ID");
  const auto rival = std::ranges::find_if(claims, [&](const Claim& claim) {
    return &claim != inner && !claim.alone && !(depth_counts && inner->depth < claim.depth);
  });
  if (rival == claims.end()) {
    return {inner->launcher};
  }
  const auto show = [&](const Claim& claim) {
    return fmt::format("{}={}", claim.variable, os::printable(own.text(claim.variable)));
  };
  return {inner->launcher,
          fmt::format("{} stands for a job of one process, but {} shows a larger job. Unset the "
                      "variables of the launcher that this process does not belong to.",
                      show(*inner), show(*rival))};
}

std::string lacking_for_torchrun(const Variables& variables) {
  std::string names;
  for (const char* name : {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"}) {
    if (!variables.has(name)) {
      names += (names.empty() ? "" : ", ") + std::string(name);
    }
  }
  return names;
}

bool in_job_step(const Variables& variables) {
  const std::string_view step = variables.text("SLURM_STEP_ID");
  return variables.has("SLURM_STEP_NUM_TASKS") && !step.empty() && !step.starts_with('-') &&
         to_number(step).value_or(0) < kFirstSpecialStep;
}

bool has_slurms_pmix(const Variables& variables) {
  return variables.text("PMIX_NAMESPACE").starts_with("slurm.pmix.");
}

}  // namespace adverb::launch
