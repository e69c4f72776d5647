#include "launch/environment.hpp"

#include <fmt/core.h>

#include <limits>

#include "engine/setting_values.hpp"
#include "launch/words.hpp"
#include "os/error.hpp"
#include "os/text.hpp"

namespace adverb::launch {
namespace {

// Slurm numbers the batch script, the interactive shell and the like from here.
constexpr std::uint32_t kFirstSpecialStep = 0xfffffff0;
// Below the ports that Linux gives to outgoing connections, and below PyTorch's 29400 and 29500.
constexpr std::uint64_t kFirstStepPort = 20000;
constexpr std::uint64_t kStepPorts = 9000;
constexpr std::uint64_t kPortsTried = 4;

class Variables {
 public:
  explicit Variables(const char* const* environment) : environment_(environment) {}

  /// Empty if it is not set.
  [[nodiscard]] std::string_view text(std::string_view name) const {
    for (const char* const* next = environment_; next != nullptr && *next != nullptr; ++next) {
      const std::string_view entry = *next;
      if (entry.starts_with(name) && entry.substr(name.size()).starts_with('=')) {
        return engine::trimmed(entry.substr(name.size() + 1));
      }
    }
    return {};
  }
  [[nodiscard]] bool has(std::string_view name) const { return !text(name).empty(); }

  [[nodiscard]] std::uint32_t number(std::string_view name, std::uint32_t least,
                                     std::uint32_t most) const {
    const auto value = to_number(text(name));
    if (!value || *value < least || *value > most) {
      refuse(name, fmt::format("a number from {} to {}", least, most));
    }
    return static_cast<std::uint32_t>(*value);
  }

  [[nodiscard]] Plan seat(Launcher launcher, std::string_view rank, std::string_view size) const {
    const std::uint32_t count = number(size, 1, kMostRanks);
    return {.launcher = launcher, .rank = number(rank, 0, count - 1), .size = count};
  }

  [[noreturn]] void refuse(std::string_view name, std::string_view takes) const {
    throw os::Error(
        ADV_ERR_BAD_SETTING,
        fmt::format("{} is {}. It must be {}.", name,
                    has(name) ? '"' + os::printable(text(name)) + '"' : "not set", takes));
  }

 private:
  const char* const* environment_;
};

std::string lacking_for_torchrun(const Variables& variables) {
  std::string names;
  for (const char* name : {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"}) {
    if (!variables.has(name)) {
      names += (names.empty() ? "" : ", ") + std::string(name);
    }
  }
  return names;
}

Plan torchrun_plan(const Variables& variables) {
  Plan plan = variables.seat(Launcher::kTorchrun, "RANK", "WORLD_SIZE");
  if (plan.size == 1) {
    return plan;
  }
  std::string_view host = variables.text("MASTER_ADDR");
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  }
  plan.host = host;
  if (!is_host(plan.host)) {
    variables.refuse("MASTER_ADDR", "a host name or an IP address, without a port");
  }
  plan.ports = {static_cast<std::uint16_t>(variables.number("MASTER_PORT", 1, 65535))};
  plan.token = "torchrun/" + to_hex(variables.text("TORCHELASTIC_RUN_ID"));
  plan.store = variables.text("TORCHELASTIC_USE_AGENT_STORE") == "True";
  return plan;
}

Plan pmix_plan(const Variables& variables, bool by_srun) {
  const auto size =
      to_number(variables.text(by_srun ? "SLURM_STEP_NUM_TASKS" : "OMPI_COMM_WORLD_SIZE"));
  return {.launcher = Launcher::kPmix, .size = size == 1U ? 1U : 0U, .by_srun = by_srun};
}

Plan pmi_plan(const Variables& variables) {
  Plan plan = variables.seat(Launcher::kPmi, "PMI_RANK", "PMI_SIZE");
  plan.descriptor =
      static_cast<int>(variables.number("PMI_FD", 0, std::numeric_limits<int>::max()));
  return plan;
}

Plan step_plan(const Variables& variables) {
  constexpr std::uint32_t kAny = std::numeric_limits<std::uint32_t>::max();
  if (!variables.has("SLURM_STEP_ID") || !variables.has("SLURM_STEP_NUM_TASKS") ||
      variables.text("SLURM_STEP_ID").starts_with('-')) {
    return {};
  }
  const std::uint64_t step = variables.number("SLURM_STEP_ID", 0, kAny);
  if (step >= kFirstSpecialStep) {
    return {};
  }
  Plan plan = variables.seat(Launcher::kSlurm, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS");
  plan.host = first_host(variables.text("SLURM_STEP_NODELIST"));
  if (plan.host.empty()) {
    variables.refuse("SLURM_STEP_NODELIST", "a list of hosts, such as n[01-04],m2");
  }
  const std::uint64_t job = variables.number("SLURM_JOB_ID", 0, kAny);
  plan.token = fmt::format("slurm/{}.{}", job, step);
  // The primes keep neighbouring jobs, steps and tries apart.
  for (std::uint64_t attempt = 0; attempt < kPortsTried; ++attempt) {
    plan.ports.push_back(static_cast<std::uint16_t>(
        kFirstStepPort + (job * 131 + step + attempt * 2243) % kStepPorts));
  }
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
  check("WORLD_SIZE", fmt::format("these are not set: {}. Set them, or unset WORLD_SIZE.",
                                  lacking_for_torchrun(variables)));
  check("OMPI_COMM_WORLD_SIZE", "PMIX_RANK is not set. Use the mpirun of Open MPI 3 or later.");
  for (const char* name : {"PMI_SIZE", "MV2_COMM_WORLD_SIZE"}) {
    check(name, "PMI_FD is not set. Use mpiexec.hydra, srun or torchrun.");
  }
  if (variables.has("PMI_PORT")) {
    throw os::Error(ADV_ERR_BAD_SETTING,
                    "PMI_PORT is set, but only PMI_FD is supported. Run mpirun without -pmi-port.");
  }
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
    case Launcher::kNone:
      break;
  }
  return "none";
}

Plan detect(const char* const* environment) {
  const Variables variables(environment);
  if (lacking_for_torchrun(variables).empty()) {
    return torchrun_plan(variables);
  }
  const bool by_srun = variables.text("PMIX_NAMESPACE").starts_with("slurm.pmix.");
  // With both, srun has started MPICH's daemons, and they have started this process.
  if (variables.has("PMIX_RANK") && !(by_srun && variables.has("PMI_FD"))) {
    return pmix_plan(variables, by_srun);
  }
  return variables.has("PMI_FD") ? pmi_plan(variables) : detect_job_step(environment);
}

Plan detect_job_step(const char* const* environment) {
  const Variables variables(environment);
  Plan plan = step_plan(variables);
  check_no_other_job(variables, plan);
  return plan;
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
