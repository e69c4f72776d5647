#include "engine/context.hpp"

#include <infiniband/verbs.h>
#include <unistd.h>

#include <algorithm>

#include "engine/secret_source.hpp"
#include "memory/cache_table.hpp"
#include "os/library.hpp"
#include "shm/transport.hpp"
#include "tcp/transport.hpp"

namespace adverb::engine {
namespace {

os::Log log_of(const Config& config) {
  os::Log log = config.log;
  log.stderr_level = config.settings.log_level;
  // Installs the fork handlers before there is anything for a child to misuse.
  const auto lock = os::hold_fork();
  return log;
}

// With fork protection, deregistering late would lift it from whatever is then at that address.
// Without it, the kernel must be one that leaves pinned pages to the parent.
void check_fork_safety() {
  const os::Library library("libibverbs.so.1");
  decltype(&ibv_is_fork_initialized) status = nullptr;
  int (*protect)(void*, std::size_t) = nullptr;
  library.find("ibv_is_fork_initialized", status);
  library.find("ibv_dontfork_range", protect);
  if (status == nullptr || status() != IBV_FORK_UNNEEDED) {
    throw os::Error(ADV_ERR_SYSTEM,
                    "libibverbs needs its fork protection here. Use Linux 5.13 and rdma-core 35, "
                    "or later ones.");
  }
  // It says "unneeded" even if it is on. Only then does it try, and fail, to protect page zero.
  if (protect != nullptr && protect(reinterpret_cast<void*>(1), 1) != 0) {
    throw os::Error(ADV_ERR_SYSTEM,
                    "libibverbs' fork protection is on, which this kernel does not need. Unset "
                    "RDMAV_FORK_SAFE and IBV_FORK_SAFE, and do not call ibv_fork_init.");
  }
}

verbs::Options verbs_options(const Settings& settings) {
  verbs::Options options = settings.verbs;
  options.ports = pickable_ports(settings);
  return options;
}

memory::CachePolicy cache_policy(const Settings& settings, const os::Log& log) {
  return {.bytes = settings.registration_cache,
          .check =
              [ignores_guards = settings.cache_ignores_guards] {
                check_fork_safety();
                if (!ignores_guards) {
                  memory::check_guards();
                }
              },
          .on_off =
              [log](const std::string& reason) {
                log.write(ADV_LOG_INFO, "the registration cache is off: " + reason);
              }};
}

}  // namespace

Config::Config() : settings(default_settings()), warnings(apply_environment(settings, environ)) {}

Context::Context(const Config& config)
    : settings_(config.settings),
      secret_(load_secret(settings_)),
      secret_file_(find_secret_file(settings_)),
      log_(log_of(config)),
      service_(log_),
      verbs_(verbs_options(settings_), service_.io(), log_),
      regions_(cache_policy(settings_, log_)),
      accelerator_(gpudirect::make_accelerator(settings_.gpu, log_)) {
  for (const std::string& warning : config.warnings) {
    log_.write(ADV_LOG_WARNING, warning);
    warnings_ += warning + '\n';
  }
}

std::shared_ptr<Context> Context::shared() {
  struct Default {
    std::weak_ptr<Context> context;
    unsigned generation = 0;
  };
  // Never destroyed, and guarded by the one lock that a forked child is sure to find free.
  static auto* const kDefault = new Default;
  const auto exchange = [](const std::shared_ptr<Context>& offer) {
    const auto lock = os::hold_fork();
    auto current = kDefault->generation == os::fork_generation ? kDefault->context.lock() : nullptr;
    if (current) {
      return current;
    }
    *kDefault = {offer, os::fork_generation};
    return offer;
  };
  const auto current = exchange(nullptr);
  return current ? current : exchange(std::make_shared<Context>(Config()));
}

bool Context::permits(const std::string& transport) const {
  return settings_.transport == "auto" || settings_.transport == transport;
}

std::vector<std::shared_ptr<memory::Domain>> Context::domains() {
  if (!permits("verbs")) {
    return {};
  }
  return verbs_.domains();
}

memory::Pin Context::add_region(const std::shared_ptr<memory::Region>& region) {
  const memory::Place place = place_of(region->data(), region->size());
  const auto usable = region->size() != 0 ? domains() : decltype(domains()){};
  memory::Pin kept;
  if (!usable.empty() && place.on_host()) {
    std::ignore = region->pin(*usable.front(), memory::kRemoteRead);
  } else if (!usable.empty()) {
    const auto nearest = std::ranges::min(
        usable, {}, [&](auto& domain) { return accelerator_->distance(place.device, *domain); });
    try {
      std::uint64_t registrations = 0;
      kept = accelerator_->pin(*nearest, place, region->data(), region->size(),
                               memory::kRemoteRead | memory::kLocalWrite, registrations);
    } catch (const os::Error& error) {
      log_.write(ADV_LOG_INFO, "a region on a GPU is not registered: " + error.message());
    }
  }
  regions_.add(region);
  return kept;
}

std::shared_ptr<const bootstrap::Profile> Context::make_profile(
    std::uint64_t engine_id, const std::shared_ptr<os::Poller>& poller) {
  std::vector<bootstrap::Candidate> candidates;
  const auto add = [&](const std::string& name, auto make) {
    if (permits(name)) {
      candidates.push_back({name, make(), ""});
    } else {
      candidates.push_back({name, nullptr, "ADVERB_TRANSPORT is " + settings_.transport});
    }
  };
  add("shm", [&] { return shm::make_transport(poller, settings_.cross_memory); });
  add("verbs", [&] { return verbs_.make_transport(poller); });
  add("tcp", [&] { return tcp::make_transport(poller); });
  return std::make_shared<const bootstrap::Profile>(
      bootstrap::Profile{.engine_id = engine_id,
                         .timeout = settings_.timeout,
                         .interface = settings_.interface,
                         .candidates = std::move(candidates),
                         .secret = secret_,
                         .secret_file = secret_file_,
                         .demands_proof = settings_.demands_proof,
                         .failover = settings_.failover,
                         .service = settings_.service,
                         .ports = pickable_ports(settings_)});
}

void throw_forked() {
  throw os::Error(ADV_ERR_FORKED,
                  "this handle belongs to the process that forked this one. Make a new context "
                  "and engine in the child.");
}

}  // namespace adverb::engine
