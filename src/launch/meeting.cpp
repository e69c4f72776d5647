// torchrun's store only holds the address of rank 0's listener. The store outlives restarts, and
// the agents' counts of those differ between nodes, so no key is sure to be fresh. But a stale
// address leads nowhere, since it names its engine, and is then looked up again.

#include "launch/meeting.hpp"

#include <fmt/core.h>

#include "launch/parties.hpp"

namespace adverb::launch {
namespace {

std::shared_ptr<engine::Context> meeting_context(const engine::Context& original, bool any_port) {
  const engine::Settings& settings = original.settings();
  engine::Config config;
  config.warnings.clear();
  config.log = original.log();
  config.settings = engine::default_settings();
  config.settings.transport = "tcp";
  config.settings.failover = false;
  config.settings.secret = settings.secret;
  config.settings.secret_file = settings.secret_file;
  config.settings.timeout = settings.timeout;
  config.settings.log_level = settings.log_level;
  // Otherwise the launcher has chosen the network, by naming the host.
  config.settings.interface = any_port ? settings.interface : "";
  return std::make_shared<engine::Context>(config);
}

}  // namespace

std::vector<std::string> meet_at_rank_zero(const engine::Context& context, const Plan& plan,
                                           const std::string& key, const std::string& address,
                                           os::Deadline deadline) {
  std::optional<Store> store;
  if (plan.store) {
    store.emplace(plan.host, plan.ports.front(), context.settings().timeout, deadline);
  }
  const Meeting meeting{.context = meeting_context(context, plan.store),
                        .plan = plan,
                        .store = store ? &*store : nullptr,
                        .key = fmt::format("/{}/{}", plan.token, key),
                        .own = {.rank = plan.rank, .size = plan.size, .address = address},
                        .deadline = deadline};
  return plan.rank == 0 ? host_meeting(meeting) : visit_meeting(meeting);
}

}  // namespace adverb::launch
