#include <fmt/core.h>

#include <algorithm>

#include "tools/host/read.hpp"
#include "tools/host/words.hpp"

namespace adverb::tools {
namespace {

std::vector<std::string_view> words_before_comment(std::string_view line) {
  return split(line.substr(0, line.find('#')), " \t\r");
}

std::optional<std::vector<std::string>> addresses_of(const Tree& tree, const std::string& name) {
  const auto lines = tree.lines("/etc/hosts", [&](std::string_view line) {
    const auto words = words_before_comment(line);
    return !words.empty() &&
           std::any_of(words.begin() + 1, words.end(),
                       [&](std::string_view word) { return lower(word) == lower(name); });
  });
  if (!lines || name.empty()) {
    return std::nullopt;
  }
  std::vector<std::string> addresses;
  for (const std::string& line : *lines) {
    addresses.emplace_back(split(line).front());
  }
  return addresses;
}

std::optional<std::set<std::string>> read_providers(const Tree& tree) {
  if (!tree.exists("/etc/libibverbs.d")) {
    return std::nullopt;
  }
  std::set<std::string> providers;
  for (const std::string& file : tree.list("/etc/libibverbs.d")) {
    const std::string text = tree.read("/etc/libibverbs.d/" + file).bytes;
    for (const std::string_view line : split(text, "\n")) {
      if (const auto words = words_before_comment(line);
          words.size() >= 2 && words[0] == "driver") {
        // It may be a path such as /opt/lib/libmlx5.
        const std::string name = base_name(words[1]);
        providers.insert(contains(words[1], "/") && name.starts_with("lib") ? name.substr(3)
                                                                            : name);
      }
    }
  }
  return providers;
}

std::optional<std::uint64_t> read_shm_size(const Tree& tree) {
  const auto mounts = tree.lines(
      "/proc/mounts", [](std::string_view line) { return contains(line, " /dev/shm "); });
  if (mounts && !mounts->empty()) {
    for (const std::string_view option : split(mounts->back(), " ,")) {
      if (option.starts_with("size=") && option.ends_with('k')) {
        return leading_number(option.substr(5)).value_or(0) * 1024;
      }
    }
  }
  return std::nullopt;
}

}  // namespace

SystemFacts read_system(const Tree& tree) {
  SystemFacts system{.host_name = tree.text("/proc/sys/kernel/hostname").value_or(""),
                     .kernel = tree.text("/proc/sys/kernel/osrelease").value_or(""),
                     .sysfs = tree.exists("/sys/class"),
                     .providers = read_providers(tree),
                     .uverbs = tree.exists("/sys/class/infiniband_verbs"),
                     .ptrace_scope = tree.number("/proc/sys/kernel/yama/ptrace_scope"),
                     .listen_backlog = tree.number("/proc/sys/net/core/somaxconn"),
                     .shm_bytes = read_shm_size(tree)};
  if (system.host_name.empty()) {
    system.host_name = tree.text("/etc/hostname").value_or("");
  }
  system.host_addresses = addresses_of(tree, system.host_name);
  if (tree.exists("/dev")) {
    system.rdmacm_node = tree.exists("/dev/infiniband/rdma_cm");
  }
  if (tree.exists("/sys/module")) {
    system.modules.emplace();
    for (const char* name : {"ib_core", "ib_uverbs", "rdma_ucm"}) {
      if (tree.exists(fmt::format("/sys/module/{}", name))) {
        system.modules->insert(name);
      }
    }
  }
  for (const std::string& name : tree.list("/sys/devices/system/node")) {
    const auto node = name.starts_with("node") ? leading_number(name.substr(4)) : std::nullopt;
    if (node && *node < INT16_MAX) {
      system.node_cpus[static_cast<int>(*node)] =
          tree.text(fmt::format("/sys/devices/system/node/{}/cpulist", name)).value_or("");
    }
  }
  const auto version = tree.lines("/proc/driver/nvidia/version",
                                  [](std::string_view line) { return line.starts_with("NVRM"); });
  system.gpu_driver = version && !version->empty() ? version->front() : "";
  system.gpu_module = !system.gpu_driver.empty() || tree.exists("/sys/module/nvidia");
  for (const char* module :
       {"/sys/module/nvidia_peermem", "/sys/module/nv_peer_mem",
        "/sys/kernel/mm/memory_peers/nv_mem", "/sys/kernel/mm/memory_peers/nv_mem_nc"}) {
    system.peer_memory = system.peer_memory || tree.exists(module);
  }
  return system;
}

}  // namespace adverb::tools
