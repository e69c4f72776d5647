// torchrun's store only holds the address of rank 0's listener. The store outlives restarts, and
// the agents' counts of those differ between nodes, so no key is sure to be fresh. But a stale
// address leads nowhere, since only its own engine or job answers, and is then looked up again.

#include "launch/meeting.hpp"

#include <fmt/core.h>

#include "launch/parties.hpp"
#include "launch/words.hpp"

namespace adverb::launch {
namespace {

// Ports that Adverb picks may be any program's, and those listeners turn another service away.
// At MASTER_PORT all jobs share a service, so that the greeting can say whose the meeting is.
std::uint64_t service_of(const Plan& plan) {
  if (plan.store && plan.one_host) {
    // The store holds only a port, which may be stale and now be that of another job's meeting.
    return hash_of(fmt::format("adverb-join store {}", plan.port));
  }
  return hash_of("adverb-join " + (plan.port == 0 ? write_ids(plan.ids) : ""));
}

std::shared_ptr<engine::Context> meeting_context(const engine::Context& original,
                                                 const Plan& plan) {
  const engine::Settings& settings = original.settings();
  engine::Config config;
  config.warnings.clear();
  config.log = original.log();
  config.settings = engine::default_settings();
  // The launcher's key serves where no home folder is shared, unless the user has chosen.
  const bool chosen = settings.secret != config.settings.secret || !settings.secret_file.empty();
  config.settings.secret = chosen || plan.job_key.empty() ? settings.secret : plan.job_key;
  config.settings.secret_file = settings.secret_file;
  // A guest hands over its address, token and all, so rank 0 too must show who it is.
  config.settings.demands_proof = true;
  config.settings.service = service_of(plan);
  config.settings.transport = "tcp";
  config.settings.failover = false;
  config.settings.ports = engine::pickable_ports(settings);
  config.settings.timeout = settings.timeout;
  config.settings.log_level = settings.log_level;
  // Otherwise the launcher has chosen the network, by naming the host.
  if (plan.store && !plan.one_host) {
    config.settings.interface = settings.interface;
  }
  return std::make_shared<engine::Context>(config);
}

}  // namespace

std::vector<std::string> meet_at_rank_zero(const engine::Context& context, const Plan& plan,
                                           const std::string& key, const std::string& address,
                                           os::Deadline deadline) {
  const engine::Settings& settings = context.settings();
  const std::vector<NamedHost> hosts = look_up(plan.hosts, settings.timeout, deadline);
  std::optional<Store> store;
  std::string run;
  if (plan.store) {
    store.emplace(hosts.front(), plan.port, settings.timeout, deadline);
    run = plan.ids.at("TORCHELASTIC_RUN_ID");
  }
  const Meeting meeting{
      .context = meeting_context(context, plan),
      .plan = plan,
      .hosts = hosts,
      .ports =
          plan.port != 0 ? std::vector{plan.port} : derive_ports(plan.port_seed, settings.ports),
      .narrow = !settings.interface.empty(),
      .store = store ? &*store : nullptr,
      .key = fmt::format("/torchrun/{}/{}", to_hex(run), key),
      .own = {.rank = plan.rank, .size = plan.size, .address = address, .ids = plan.ids},
      .deadline = deadline};
  return plan.hosts_meeting ? host_meeting(meeting) : visit_meeting(meeting);
}

}  // namespace adverb::launch
