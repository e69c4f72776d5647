#include "launch/environment.hpp"

#include <fmt/core.h>

#include <limits>

#include "launch/words.hpp"
#include "os/error.hpp"

namespace adverb::launch {
namespace {

Plan seat(const Variables& variables, Launcher launcher, std::string_view rank,
          std::string_view size) {
  Plan plan{.launcher = launcher, .size = variables.number(size, 1, kMostRanks)};
  plan.rank = variables.number(rank, 0, plan.size - 1);
  plan.hosts_meeting = plan.rank == 0;
  return plan;
}

std::string master_address(const Variables& variables) {
  std::string_view host = variables.text("MASTER_ADDR");
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  }
  if (!is_host(std::string(host))) {
    variables.refuse("MASTER_ADDR", "a host name or an IP address, without a port");
  }
  return std::string(host);
}

// Open MPI's mpirun draws this key for each job, and passes it to the ranks alone.
std::string key_of_mpirun(const Variables& variables, const Plan& plan) {
  const bool same_job = to_number(variables.text("OMPI_COMM_WORLD_SIZE")) == plan.size;
  const std::string_view key = variables.text("OMPI_MCA_orte_precondition_transports");
  return same_job && !key.empty() ? fmt::format("Open MPI's job key {}", key) : "";
}

Plan torchrun_plan(const Variables& variables) {
  Plan plan = seat(variables, Launcher::kTorchrun, "RANK", "WORLD_SIZE");
  if (plan.size == 1) {
    return plan;
  }
  plan.hosts = {master_address(variables)};
  plan.port = static_cast<std::uint16_t>(variables.number("MASTER_PORT", 1, 65535));
  plan.ids = torchrun_ids(variables);
  plan.store = variables.text("TORCHELASTIC_USE_AGENT_STORE") == "True";
  plan.one_host = plan.store && to_number(variables.text("LOCAL_WORLD_SIZE")) == plan.size;
  plan.job_key = key_of_mpirun(variables, plan);
  return plan;
}

Plan pmix_plan(const Variables& variables) {
  const bool by_srun = has_slurms_pmix(variables);
  const auto size =
      to_number(variables.text(by_srun ? "SLURM_STEP_NUM_TASKS" : "OMPI_COMM_WORLD_SIZE"));
  return {.launcher = Launcher::kPmix, .size = size == 1U ? 1U : 0U, .by_srun = by_srun};
}

Plan pmi_plan(const Variables& variables) {
  Plan plan = seat(variables, Launcher::kPmi, "PMI_RANK", "PMI_SIZE");
  plan.descriptor =
      static_cast<int>(variables.number("PMI_FD", 0, std::numeric_limits<int>::max()));
  return plan;
}

Plan step_plan(const Variables& variables) {
  constexpr std::uint32_t kAny = std::numeric_limits<std::uint32_t>::max();
  Plan plan = seat(variables, Launcher::kSlurm, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS");
  plan.hosts = {first_host(variables.text("SLURM_STEP_NODELIST"))};
  if (plan.hosts.front().empty()) {
    variables.refuse("SLURM_STEP_NODELIST", "a list of hosts, such as n[01-04],m2");
  }
  // A NodeName need not resolve, and a script's MASTER_ADDR may be outside this step: try both.
  if (variables.has("MASTER_ADDR") && master_address(variables) != plan.hosts.front()) {
    plan.hosts.insert(plan.hosts.begin(), master_address(variables));
  }
  // Slurm sorts the list, so with `-m arbitrary` its first node need not have rank 0.
  if (variables.has("SLURM_NODEID") && variables.has("SLURM_LOCALID")) {
    plan.hosts_meeting = variables.number("SLURM_NODEID", 0, kAny) == 0 &&
                         variables.number("SLURM_LOCALID", 0, kAny) == 0;
  }
  plan.ids = read_ids(variables, {"SLURM_JOB_ID", "SLURM_STEP_ID"});
  // The prime keeps the steps of neighbouring jobs apart.
  plan.port_seed = std::uint64_t{variables.number("SLURM_JOB_ID", 0, kAny)} * 131 +
                   variables.number("SLURM_STEP_ID", 0, kAny);
  return plan;
}

std::optional<Plan> mpirun_plan(const Variables& variables) {
  if (!variables.has("OMPI_COMM_WORLD_SIZE")) {
    return std::nullopt;
  }
  Plan plan = seat(variables, Launcher::kMpirun, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE");
  plan.one_host = to_number(variables.text("OMPI_COMM_WORLD_LOCAL_SIZE")) == plan.size;
  if (!plan.one_host && !variables.has("MASTER_ADDR")) {
    return std::nullopt;
  }
  plan.hosts = {plan.one_host ? "127.0.0.1" : master_address(variables)};
  plan.ids = read_ids(variables, {"PMIX_NAMESPACE"});
  plan.port_seed = hash_of(variables.text("PMIX_NAMESPACE"));
  plan.job_key = key_of_mpirun(variables, plan);
  return plan;
}

// A job step may be that of another launcher's daemons, whose ranks inherit its variables.
void check_no_other_job(const Variables& variables, const Plan& plan) {
  const auto check = [&](std::string_view name, std::string_view lacks) {
    if (variables.has(name) && variables.number(name, 1, kMostRanks) != plan.size &&
        variables.text(name) != "1") {
      throw os::Error(ADV_ERR_BAD_SETTING,
                      fmt::format("{} is {}, but {}", name, variables.text(name), lacks));
    }
  };
  if (const std::string lacking = lacking_for_torchrun(variables); !lacking.empty()) {
    check("WORLD_SIZE",
          fmt::format("these are not set: {}. Set them, or unset WORLD_SIZE.", lacking));
  }
  if (!variables.has("PMIX_RANK")) {
    check("OMPI_COMM_WORLD_SIZE", "PMIX_RANK is not set. Use the mpirun of Open MPI 3 or later.");
  }
  if (!variables.has("PMI_FD")) {
    for (const char* name : {"PMI_SIZE", "MV2_COMM_WORLD_SIZE"}) {
      check(name, "PMI_FD is not set. Use mpiexec.hydra, srun or torchrun.");
    }
  }
  if (variables.has("PMI_PORT")) {
    throw os::Error(ADV_ERR_BAD_SETTING,
                    "PMI_PORT is set, but only PMI_FD is supported. Run mpirun without -pmi-port.");
  }
}

Plan plan_for(Launcher launcher, const Variables& variables) {
  switch (launcher) {
    case Launcher::kTorchrun:
      return torchrun_plan(variables);
    case Launcher::kPmix:
      return pmix_plan(variables);
    case Launcher::kPmi:
      return pmi_plan(variables);
    default:
      Plan plan = launcher == Launcher::kSlurm ? step_plan(variables) : Plan();
      check_no_other_job(variables, plan);
      return plan;
  }
}

}  // namespace

Plan detect(const Variables& variables, std::span<const Variables> ancestors) {
  const Innermost innermost = find_innermost(variables, ancestors);
  Plan plan = plan_for(innermost.launcher, variables);
  plan.objection_to_one = innermost.objection_to_one;
  if (plan.size == 1 && !plan.objection_to_one.empty()) {
    throw os::Error(ADV_ERR_BAD_SETTING, plan.objection_to_one);
  }
  return plan;
}

std::optional<Plan> detect_without_pmix(const Variables& variables) {
  if (!has_slurms_pmix(variables)) {
    return mpirun_plan(variables);
  }
  return in_job_step(variables) ? std::optional(plan_for(Launcher::kSlurm, variables))
                                : std::nullopt;
}

std::string first_host(std::string_view list) {
  std::string host;
  while (!list.empty() && list.front() != ',') {
    if (list.front() != '[') {
      host += list.front();
      list.remove_prefix(1);
      continue;
    }
    const std::size_t end = list.find(']');
    const std::string_view first = list.substr(1, list.find_first_of(",-]") - 1);
    if (end == std::string_view::npos || !to_number(first)) {
      return {};
    }
    host += first;
    list.remove_prefix(end + 1);
  }
  return is_host(host) ? host : "";
}

}  // namespace adverb::launch
