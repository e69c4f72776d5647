#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "tools/host/read.hpp"
#include "tools/host/words.hpp"

namespace adverb::tools {
namespace {

constexpr std::uint64_t kNvidia = 0x10de;
// A class has a base, a subclass and an interface, each of eight bits.
constexpr std::uint64_t kNetworkBase = 0x02;
constexpr std::uint64_t kDisplayBase = 0x03;
constexpr std::uint64_t kInfiniBandController = 0x0207;
constexpr std::uint64_t kInfiniBandBus = 0x0c06;

GpuFacts read_gpu(const Tree& tree, PciDevice pci) {
  GpuFacts gpu{.pci = std::move(pci)};
  const auto model =
      tree.lines(fmt::format("/proc/driver/nvidia/gpus/{}/information", gpu.pci.address),
                 [](std::string_view line) { return line.starts_with("Model:"); });
  if (model && !model->empty()) {
    gpu.model = trim(std::string_view(model->front()).substr(6));
  }
  // NVIDIA's BAR1 is the first region after BAR0, which takes one line or, with 64 bits, two.
  const std::string regions = tree.read(gpu.pci.path + "/resource").bytes;
  const auto words = split(regions);
  for (std::size_t first = 3; first <= 6 && first + 1 < words.size() && !gpu.bar1_bytes;
       first += 3) {
    const auto start = leading_number(words[first]);
    if (const auto end = leading_number(words[first + 1]); start && end > start) {
      gpu.bar1_bytes = *end - *start + 1;
    }
  }
  return gpu;
}

bool has_rdma_device(const Tree& tree, const Host& host, const PciDevice& card) {
  return tree.exists(card.path + "/infiniband") ||
         std::ranges::any_of(host.devices, [&](const DeviceFacts& device) {
           // The ports of a bond are functions of one card, and only the first has a device.
           const auto slot = [](const std::string& path) {
             return path.substr(0, path.rfind('.'));
           };
           const bool unplaced = device.pci.address.empty() && !device.software();
           return unplaced || slot(device.pci.path) == slot(card.path);
         });
}

void read_pci_bus(const Tree& tree, Host& host) {
  std::vector<std::string> addresses = tree.list("/sys/bus/pci/devices");
  std::ranges::sort(addresses);
  for (const std::string& address : addresses) {
    const std::string path = "/sys/bus/pci/devices/" + address;
    const std::uint64_t kind = tree.number(path + "/class").value_or(0) >> 8;
    const auto vendor = tree.number(path + "/vendor");
    const bool gpu = vendor == kNvidia && kind >> 8 == kDisplayBase;
    const bool card = (vendor == kMellanox && (kind >> 8 == kNetworkBase || kind == 0)) ||
                      kind == kInfiniBandController || kind == kInfiniBandBus;
    if (!gpu && !card) {
      continue;
    }
    PciDevice device = read_pci_device(tree, path);
    device.address = address;
    if (device.driver == "vfio-pci") {
      continue;  // It belongs to a guest.
    }
    if (gpu) {
      host.gpus.push_back(read_gpu(tree, std::move(device)));
    } else if (!device.virtual_function && !has_rdma_device(tree, host, device)) {
      host.idle_cards.push_back(std::move(device));
    }
  }
}

void read_gpu_direct(const Tree& tree, Host& host) {
  for (GpuFacts& gpu : host.gpus) {
    read_acs(tree, gpu.pci);
  }
  for (DeviceFacts& device : host.devices) {
    read_acs(tree, device.pci);
  }
  if (host.system.peer_memory) {
    return;
  }
  // The first line tells a table that lacks the symbol from one that could not be read.
  constexpr std::string_view kSymbol = "ib_register_peer_memory_client";
  bool first = true;
  const auto lines = tree.lines("/proc/kallsyms", [&](std::string_view line) {
    return std::exchange(first, false) || contains(line, kSymbol);
  });
  if (lines && !lines->empty()) {
    host.system.peer_memory_interface = contains(lines->back(), kSymbol);
  }
}

// As the kernel's iboe_get_mtu: the largest power of two that leaves room for RoCE's headers.
std::uint32_t rdma_mtu(std::uint64_t interface_mtu) {
  constexpr std::uint64_t kHeaders = 96;
  const std::uint64_t room = std::clamp(interface_mtu, 256 + kHeaders, 4096 + kHeaders) - kHeaders;
  return static_cast<std::uint32_t>(std::bit_floor(room));
}

}  // namespace

Host read_host(const Tree& tree) {
  Host host{
      .system = read_system(tree), .process = read_process(tree), .devices = read_devices(tree)};
  host.interfaces = read_interfaces(tree, host.devices);
  read_pci_bus(tree, host);
  if (host.gpus.empty()) {
    for (const std::string& address : tree.list("/proc/driver/nvidia/gpus")) {
      host.gpus.push_back(read_gpu(tree, {{.address = address}}));
    }
  }
  if (host.has_gpu() && !host.devices.empty()) {
    read_gpu_direct(tree, host);
  }
  for (DeviceFacts& device : host.devices) {
    for (PortFacts& port : device.ports) {
      const InterfaceFacts* interface = host.interface(port.interface);
      if (!port.is(topology::Fabric::kInfiniBand) && interface != nullptr && interface->mtu) {
        port.mtu = rdma_mtu(*interface->mtu);
      }
    }
  }
  return host;
}

}  // namespace adverb::tools
