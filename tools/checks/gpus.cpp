// Whether cards can reach GPU memory, and how well.
#include <fmt/core.h>

#include <algorithm>

#include "os/text.hpp"
#include "tools/checks/checks.hpp"
#include "tools/cli/terminal.hpp"
#include "tools/host/words.hpp"

namespace adverb::tools {
namespace {

constexpr const char* kNeedsDriver = "needs the CUDA driver's word; add --cuda";

std::string name_of(const GpuFacts& gpu) { return "GPU " + gpu.pci.address; }

bool lacks_rdma(const GpuFacts& gpu) {
  return gpu.rdma ? !*gpu.rdma : contains(gpu.model, "GeForce");
}

bool kernel_before(std::string_view release, std::uint64_t major, std::uint64_t minor) {
  const auto parts = split(release, ".");
  return parts.size() >= 2 && leading_number(parts[0]) &&
         std::pair(*leading_number(parts[0]), leading_number(parts[1]).value_or(0)) <
             std::pair(major, minor);
}

struct Lack {
  std::string layer;
  const char* fix;
  bool live = false;
};

// The first layer that is known to lack dma-buf.
std::optional<Lack> lack_of_dmabuf(const Case& given) {
  const Host& host = given.host;
  const std::string& driver = host.system.gpu_driver;
  const DeviceFacts& device = host.device_of(*given.choice.best());
  const std::optional<bool> card = device.verbs ? device.verbs->dmabuf : std::nullopt;
  if (!driver.empty() && !contains(driver, "Open Kernel Module")) {
    return Lack{"The GPU's kernel module is the proprietary one",
                "Install NVIDIA's open kernel modules"};
  }
  // Distributions carry it back to older kernels, so the card's own answer comes first.
  if (card != true && kernel_before(host.system.kernel, 5, 12)) {
    return Lack{fmt::format("The kernel is {}, older than 5.12", host.system.kernel),
                "Use a newer kernel"};
  }
  if (card == false) {
    return Lack{fmt::format("The driver of {} or libibverbs refuses one", device.name),
                "Install a newer RDMA driver and rdma-core 34 or later", true};
  }
  if (std::ranges::any_of(host.gpus, [](const GpuFacts& gpu) { return gpu.dmabuf == false; })) {
    return Lack{"The CUDA driver offers none", "Install a driver for CUDA 11.7 or later", true};
  }
  return std::nullopt;
}

void check_modules(const Case& given, Report& report) {
  const SystemFacts& system = given.host.system;
  const std::optional<Lack> lack = lack_of_dmabuf(given);
  if (lack) {
    report.add({.id = "dmabuf-unavailable",
                .severity = system.peer_memory ? Severity::kInfo : Severity::kWarning,
                .subject = "GPUDirect RDMA",
                .evidence = lack->layer + ", so GPU memory cannot be registered as a dma-buf.",
                .fix = system.peer_memory ? "None: nvidia-peermem serves instead."
                                          : fmt::format("{}, or load nvidia-peermem.", lack->fix),
                .live = lack->live});
  } else if (given.host.gpus.empty() || !given.host.gpus.front().dmabuf) {
    report.skip("dmabuf-unavailable", kNeedsDriver);
  }
  if (system.peer_memory || (!lack && !system.gpu_driver.empty())) {
    return;
  }
  if (system.gpu_driver.empty() && !system.modules) {
    report.skip("peermem-missing", "there is no /sys/module");
    return;
  }
  const bool live = lack && lack->live;
  report.add({.id = "peermem-missing",
              .severity = Severity::kWarning,
              .subject = "GPUDirect RDMA",
              .evidence = fmt::format("No peer-memory module is loaded, and {}. GPU data goes "
                                      "through the host's memory.",
                                      lack                ? "dma-buf is unavailable"
                                      : system.gpu_module ? "dma-buf is not known to work"
                                                          : "neither is NVIDIA's driver"),
              .fix = "Load the module on the host.",
              .commands = {"sudo modprobe nvidia-peermem"},
              .live = live});
  if (!system.peer_memory_interface) {
    report.skip("peermem-incompatible", "/proc/kallsyms cannot be read");
  } else if (!*system.peer_memory_interface) {
    report.add({.id = "peermem-incompatible",
                .severity = Severity::kWarning,
                .subject = "nvidia-peermem",
                .evidence = "It cannot load: this kernel's ib_core has no "
                            "ib_register_peer_memory_client.",
                .fix = "Use dma-buf, with NVIDIA's open kernel modules. Or install NVIDIA's OFED, "
                       "and after it the GPU driver again.",
                .live = live});
  }
}

void check_acs(const GpuFacts& gpu, const DeviceFacts& device, std::set<std::string>& seen,
               Report& report) {
  // Traffic that crosses the root complex anyway has nothing to lose.
  const std::size_t shared = shared_bridges(gpu.pci, device.pci);
  constexpr std::uint16_t kRedirects = 0x4 | 0x8;  // Requests and completions.
  for (const PciDevice* end : {&gpu.pci, &device.pci}) {
    for (std::size_t index = shared - 1; shared > 0 && index < end->bridges.size(); ++index) {
      const PciFunction& bridge = end->bridges[index];
      if (!bridge.acs) {
        report.skip("pcie-acs", "needs root");
      } else if ((*bridge.acs & kRedirects) != 0 && seen.insert(bridge.path).second) {
        report.add({.id = "pcie-acs",
                    .severity = Severity::kWarning,
                    .subject = bridge.address,
                    .evidence = fmt::format("This bridge between {} and {} has ACS control "
                                            "{:#06x}, which sends their traffic up to the CPU.",
                                            name_of(gpu), device.name, *bridge.acs),
                    .fix = "In a virtual machine, keep ACS and enable ATS on the card. Otherwise "
                           "turn it off in the firmware, or as below; that weakens isolation.",
                    .commands = {fmt::format("sudo setpci -s {} ECAP_ACS+0x6.w=0000",
                                             shell_word(bridge.address))}});
      }
    }
  }
}

void check_iommu(const Case& given, Report& report) {
  std::vector<std::pair<std::string, const PciDevice*>> ends;
  ends.reserve(given.choice.ports.size() + given.host.gpus.size());
  for (const Usable& usable : given.choice.ports) {
    ends.emplace_back(usable.port->device, &given.host.device_of(*usable.port).pci);
  }
  for (const GpuFacts& gpu : given.host.gpus) {
    ends.emplace_back(name_of(gpu), &gpu.pci);
  }
  const auto translated = std::ranges::find_if(
      ends, [](const auto& end) { return end.second->iommu.starts_with("DMA"); });
  if (translated != ends.end()) {
    report.add({.id = "iommu-translating",
                .severity = Severity::kWarning,
                .subject = translated->first,
                .evidence = fmt::format("Its IOMMU group has the type {}, so its addresses are "
                                        "translated. GPUDirect may hang or fail.",
                                        translated->second->iommu),
                .fix = "If the platform's guide allows it, add this to the kernel's command line:",
                .commands = {"iommu=pt"}});
  }
}

// The engine uses only ports as fast as its best.
const PortFacts& nearest_port(const Case& given, const GpuFacts& gpu) {
  const auto distance = [&](const Usable& usable) {
    return std::pair(usable.port->kind() != given.choice.best()->kind(),
                     closeness(gpu.pci, given.host.device_of(*usable.port).pci));
  };
  return *std::ranges::min_element(given.choice.ports, {}, distance)->port;
}

void check_distance(const Case& given, const GpuFacts& gpu, const PortFacts& nearest,
                    Report& report) {
  const PciDevice& card = given.host.device_of(nearest).pci;
  const Closeness distance = closeness(gpu.pci, card);
  if (distance == Closeness::kUnknown) {
    report.skip("gpu-nic-far", "the PCIe tree is unknown");
  } else if (distance == Closeness::kAcrossNodes) {
    report.add({.id = "gpu-nic-far",
                .severity = Severity::kWarning,
                .subject = name_of(gpu),
                .evidence = fmt::format("It is on NUMA node {}, and its nearest port, {}, is on "
                                        "node {} (SYS). That can halve its bandwidth.",
                                        gpu.pci.node, nearest.name(), card.node),
                .fix = "Use a GPU beside a card. To see which are:",
                .commands = {"adverb topo"}});
  }
}

void check_window(const GpuFacts& gpu, Report& report) {
  constexpr std::uint64_t kUnresized = std::uint64_t{256} << 20;
  if (!gpu.bar1_bytes) {
    report.skip("bar1-small", "the GPU's regions cannot be read");
  } else if (*gpu.bar1_bytes <= kUnresized) {
    report.add(
        {.id = "bar1-small",
         .severity = Severity::kWarning,
         .subject = name_of(gpu),
         .evidence = fmt::format("Its BAR1 is {}, so cards can reach less than that of its "
                                 "memory at once. Adverb stages the rest.",
                                 os::format_bytes(*gpu.bar1_bytes)),
         .fix = "Enable resizable BAR in the firmware, if it is offered. To see what is free:",
         .commands = {"nvidia-smi -q -d MEMORY"}});
  }
}

}  // namespace

void check_gpus(const Case& given, Report& report) {
  const Host& host = given.host;
  if (!host.has_gpu()) {
    return;
  }
  if (given.choice.ports.empty() || host.gpus.empty()) {
    for (const char* id : {"gpu-no-rdma", "gpu-nic-far", "pcie-acs", "bar1-small"}) {
      report.skip(id, "needs a usable port and a GPU in /sys/bus/pci");
    }
  }
  if (given.choice.ports.empty()) {
    return;
  }
  std::set<std::string> bridges_seen;
  for (const GpuFacts& gpu : host.gpus) {
    if (lacks_rdma(gpu)) {
      report.add({.id = "gpu-no-rdma",
                  .severity = Severity::kWarning,
                  .subject = name_of(gpu),
                  .evidence = fmt::format("{} has no GPUDirect RDMA, so its data goes through the "
                                          "host's memory.",
                                          gpu.model.empty() ? "It" : "The " + gpu.model),
                  .fix = "No module helps. Adverb stages by itself; for more, use a data-centre or "
                         "workstation GPU.",
                  .live = !contains(gpu.model, "GeForce")});
      continue;
    }
    if (!gpu.rdma) {
      const auto trouble = host.live ? host.live->cuda_trouble.value_or("") : "";
      report.skip("gpu-no-rdma", trouble.empty() ? kNeedsDriver : trouble);
    }
    const PortFacts& nearest = nearest_port(given, gpu);
    check_distance(given, gpu, nearest, report);
    check_acs(gpu, host.device_of(nearest), bridges_seen, report);
    check_window(gpu, report);
  }
  if (host.gpus.empty() || !std::ranges::all_of(host.gpus, lacks_rdma)) {
    check_modules(given, report);
    check_iommu(given, report);
  }
}

}  // namespace adverb::tools
