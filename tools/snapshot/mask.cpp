#include "tools/snapshot/mask.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <linux/pci_regs.h>

#include <algorithm>
#include <array>
#include <set>

#include "tools/host/words.hpp"
#include "tools/snapshot/pseudonyms.hpp"

namespace adverb::tools {
namespace {

using Fields = std::vector<std::string>;

constexpr std::array kNameFiles{"/proc/sys/kernel/hostname", "/etc/hostname"};
constexpr const char* kHostsFile = "/etc/hosts";

// These hold only the kernel's own words, which must survive a host named "active" or "h100".
// Every file that is not listed is searched.
constexpr auto kKernelWords = std::to_array<std::string_view>(
    {"current_link_speed", "information", "kallsyms", "limits", "link_layer", "max_link_speed",
     "mii_status", "mode", "node_type", "phys_state", "rate", "resource", "state", "status",
     "traffic_class", "type", "xmit_hash_policy"});

// Lets `change` rewrite each line's fields. Comments are dropped.
template <class Change>
std::string by_fields(std::string_view text, Change change) {
  std::string result;
  for (const std::string_view line : split(text, "\n")) {
    const auto words = split(line.substr(0, line.find('#')));
    Fields fields(words.begin(), words.end());
    change(fields);
    for (const std::string& field : fields) {
      result.append(field).push_back(&field == &fields.back() ? '\n' : ' ');
    }
  }
  return result;
}

// A bridge's configuration has its serial number, which on a card with a switch is the GUID.
// Only its identity, the list of its capabilities and ACS stay.
std::string bare_configuration(const std::string& config) {
  std::string bare(config.size(), '\0');
  config.copy(bare.data(), PCI_STD_HEADER_SIZEOF);
  const auto half = [&](std::size_t at) -> std::size_t {
    return (config[at] & 0xff) | (config[at + 1] & 0xff) << 8;
  };
  std::set<std::size_t> seen;
  for (std::size_t at = PCI_CFG_SPACE_SIZE;
       at >= PCI_CFG_SPACE_SIZE && at + 8 <= config.size() && seen.insert(at).second;
       at = half(at + 2) >> 4 & ~3U) {
    config.copy(&bare[at], half(at) == PCI_EXT_CAP_ID_ACS ? 8 : 4, at);
  }
  return bare;
}

class Masker {
 public:
  explicit Masker(const Entries& entries) {
    for (const char* path : kNameFiles) {
      if (const auto file = entries.find(path); file != entries.end()) {
        const std::string stand_in = learn_host(trim(file->second.content));
        own_name_ = own_name_.empty() ? stand_in : own_name_;
      }
    }
    if (const auto file = entries.find(kHostsFile); file != entries.end()) {
      static_cast<void>(hosts(file->second.content));
    }
    for (const auto& [path, entry] : entries) {
      const std::string folder = base_name(path.substr(0, path.rfind('/')));
      if (path.starts_with("/sys/") ? folder == "net" || folder == "infiniband" || folder == "brif"
                                    : folder == "conf") {
        devices_[base_name(path)];
      }
    }
    // In order, because of two equal ports the engine picks the first by name.
    for (auto& [name, stand_in] : devices_) {
      stand_in = text(name);
    }
  }

  // Only the names of interfaces and devices change: a host may be called node0, like a folder.
  [[nodiscard]] std::string path(std::string_view original) const {
    constexpr std::string_view kLower = "lower_";
    std::string result = original.starts_with('/') ? "/" : "";
    for (std::string_view part : split(original, "/")) {
      result += result.empty() || result == "/" ? "" : "/";
      if (part.starts_with(kLower)) {
        result += kLower;
        part.remove_prefix(kLower.size());
      }
      const auto device = devices_.find(std::string(part));
      result += device != devices_.end() ? device->second : part;
    }
    return result;
  }

  [[nodiscard]] std::string file(const std::string& path, const std::string& content) {
    const std::string name = base_name(path);
    if (content.empty() || std::ranges::count(kKernelWords, name) != 0 ||
        contains(path, "/gid_attrs/types/")) {
      return content;
    }
    if (std::ranges::count(kNameFiles, path) != 0) {
      return pseudonyms_.host(trim(content)) + "\n";
    }
    if (path == kHostsFile) {
      return hosts(content);
    }
    if (path == "/proc/net/route") {
      return routes(content);
    }
    if (path == "/proc/self/environ") {
      return environment(content);
    }
    if (path == "/proc/mounts") {
      return mounts(content);
    }
    if (path == "/proc/driver/nvidia/version") {
      return text(without_builder(content));
    }
    if (path.starts_with("/etc/libibverbs.d/")) {
      return providers(content);
    }
    if (name == "config") {
      return bare_configuration(content);
    }
    if (name == "node_desc") {
      return description(trim(content)) + "\n";
    }
    // A version may have four numbers, like an IPv4 address.
    return name == "fw_ver" || name == "osrelease" ? pseudonyms_.names(content) : text(content);
  }

 private:
  std::string text(std::string_view original) {
    return pseudonyms_.addresses(pseudonyms_.names(original));
  }

  // The first label and the domain may turn up by themselves.
  std::string learn_host(std::string_view name) {
    const std::size_t dot = name.find('.');
    if (dot != std::string_view::npos && !name.starts_with("localhost.")) {
      pseudonyms_.host(name.substr(0, dot));
      pseudonyms_.host(name.substr(dot + 1));
    }
    return pseudonyms_.host(name);
  }

  std::string hosts(std::string_view content) {
    return by_fields(content, [&](Fields& fields) {
      for (std::string& field : fields) {
        field = &field == fields.data() ? text(field) : learn_host(field);
      }
    });
  }

  std::string routes(std::string_view content) {
    enum Column : std::size_t { kInterface = 0, kDestination = 1, kGateway = 2, kMask = 7 };
    std::string result;
    for (const std::string_view line : split(content, "\n")) {
      const auto words = split(line);
      if (words.size() <= kMask) {
        continue;
      }
      const auto word = [&](Column column) {
        return ntohl(static_cast<std::uint32_t>(leading_number(words[column], 16).value_or(0)));
      };
      const auto masked = [&](Column column, std::uint32_t bits) {
        return fmt::format("{:08X}", htonl(pseudonyms_.ipv4(word(column)) & bits));
      };
      result += fmt::format("{}\t{}\t{}", text(words[kInterface]),
                            masked(kDestination, word(kMask)), masked(kGateway, UINT32_MAX));
      for (std::size_t column = kGateway + 1; column < words.size(); ++column) {
        result.append("\t").append(words[column]);
      }
      result += '\n';
    }
    return result;
  }

  std::string environment(std::string_view content) {
    std::string result;
    for (const std::string_view variable : split(content, {"\0", 1})) {
      const std::string_view name = variable.substr(0, variable.find('=') + 1);
      // Of these it only matters that they are set, and the first may be any host's name.
      const bool marker =
          name == "KUBERNETES_SERVICE_HOST=" || name == "INVOCATION_ID=" || name == "SLURM_JOB_ID=";
      result.append(name).append(marker ? "masked" : text(variable.substr(name.size())));
      result.push_back('\0');
    }
    return result;
  }

  // The source may be a file server.
  static std::string mounts(std::string_view content) {
    return by_fields(content, [](Fields& fields) {
      fields.resize(std::max<std::size_t>(fields.size(), 4));
      const auto options = split(fields[3], ",");
      const auto size = std::ranges::find_if(
          options, [](std::string_view option) { return option.starts_with("size="); });
      const std::string kept = size != options.end() ? std::string(*size) : "defaults";
      fields = Fields{"masked", fields[1], fields[2], kept, "0", "0"};
    });
  }

  std::string providers(std::string_view content) {
    return by_fields(content, [&](Fields& fields) {
      const bool driver = fields.size() >= 2 && fields[0] == "driver";
      fields.resize(driver ? 2 : 0);
      if (driver && contains(fields[1], "/")) {
        fields[1] = "/masked/" + base_name(fields[1]);
      }
    });
  }

  // NVIDIA's version ends in "(user@host)" and a date.
  static std::string without_builder(const std::string& version) {
    const std::size_t sign = version.find('@');
    return sign == std::string::npos ? version
                                     : version.substr(0, version.rfind(' ', sign) + 1) + "\n";
  }

  // It is free text, often with a name that the host had earlier. Software devices go by theirs.
  [[nodiscard]] std::string description(std::string_view content) const {
    return content == "rxe"                        ? "rxe"
           : content.starts_with("Software iWARP") ? "Software iWARP stack"
                                                   : own_name_;
  }

  Pseudonyms pseudonyms_;
  std::string own_name_;
  std::map<std::string, std::string> devices_;
};

}  // namespace

Entries mask(const Entries& entries) {
  Masker masker(entries);
  Entries masked;
  for (auto [path, entry] : entries) {
    entry.content = entry.kind == Entry::Kind::kLink ? masker.path(entry.content)
                                                     : masker.file(path, entry.content);
    masked.emplace(masker.path(path), std::move(entry));
  }
  return masked;
}

}  // namespace adverb::tools
