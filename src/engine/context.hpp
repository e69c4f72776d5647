#pragma once

#include <memory>
#include <string>
#include <vector>

#include "bootstrap/service.hpp"
#include "engine/settings.hpp"
#include "memory/region.hpp"
#include "os/fork.hpp"
#include "os/log.hpp"
#include "verbs/provider.hpp"

namespace adverb::engine {

/// All that a context is made from.
struct Config {
  /// The defaults, and then the environment. Throws an os::Error for a bad value.
  Config();

  Settings settings;
  std::vector<std::string> warnings;
  os::Log log;
};

/// What engines share: settings, devices, regions and the control thread. Any thread may call it.
class Context {
 public:
  explicit Context(const Config& config);

  /// The default context, which lives while something uses it.
  [[nodiscard]] static std::shared_ptr<Context> shared();

  /// Registers `region` where transfers will most likely need it, so that a limit shows now.
  /// For a GPU's memory it returns what keeps that registration, if a card takes it.
  [[nodiscard]] memory::Pin add_region(const std::shared_ptr<memory::Region>& region);

  /// Null while all memory is the host's.
  [[nodiscard]] memory::Accelerator* gpus() const noexcept {
    return gpudirect::driver_watch.loaded() ? accelerator_.get() : nullptr;
  }
  /// Null only in a build without the CUDA toolkit.
  [[nodiscard]] memory::Accelerator* accelerator() const noexcept { return accelerator_.get(); }
  /// Throws an os::Error if the bytes run out of a GPU's allocation.
  [[nodiscard]] memory::Place place_of(const void* data, std::size_t size) const {
    return size != 0 && gpus() != nullptr ? accelerator_->place_of(data, size) : memory::Place();
  }

  /// The domains that verbs connections may use, the likeliest first.
  [[nodiscard]] std::vector<std::shared_ptr<memory::Domain>> domains();

  /// What an engine brings to its handshakes: every transport, as its own.
  [[nodiscard]] std::shared_ptr<const bootstrap::Profile> make_profile(
      std::uint64_t engine_id, const std::shared_ptr<os::Poller>& poller);

  [[nodiscard]] const Settings& settings() const noexcept { return settings_; }
  [[nodiscard]] const os::Log& log() const noexcept { return log_; }
  [[nodiscard]] const std::string& warnings() const noexcept { return warnings_; }
  [[nodiscard]] memory::RegionTable& regions() noexcept { return regions_; }
  [[nodiscard]] bootstrap::Service& service() noexcept { return service_; }
  /// It is a copy of the parent's, without threads or descriptors: it must be left alone.
  [[nodiscard]] bool forked() const noexcept { return generation_ != os::fork_generation; }

 private:
  [[nodiscard]] bool permits(const std::string& transport) const;

  Settings settings_;
  std::shared_ptr<const bootstrap::Secret> secret_;
  std::shared_ptr<const bootstrap::SecretFile> secret_file_;
  os::Log log_;
  std::string warnings_;
  bootstrap::Service service_;
  verbs::Provider verbs_;
  memory::RegionTable regions_;
  std::shared_ptr<memory::Accelerator> accelerator_;
  unsigned generation_ = os::fork_generation;
};

/// Throws the error for a handle that a forked child has used.
[[noreturn]] void throw_forked();

}  // namespace adverb::engine
