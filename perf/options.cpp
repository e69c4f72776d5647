#include "perf/options.hpp"

#include <fmt/core.h>
#include <sched.h>
#include <strings.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <filesystem>
#include <limits>

#include "perf/host_port.hpp"
#include "perf/sizes.hpp"

namespace adverb::perf {
namespace {

// perftest's defaults and limits.
constexpr std::uint64_t kLatencySize = 2;
constexpr std::uint64_t kBandwidthSize = 65536;
constexpr std::uint64_t kIterations = 1000;
constexpr std::uint64_t kWriteBandwidthIterations = 5000;
constexpr std::uint64_t kDepth = 128;
constexpr std::uint64_t kReceiveDepth = 512;
constexpr std::uint64_t kMostConnections = 16384;
constexpr std::uint64_t kMostIterationsWithPeak = 20000;
constexpr Seconds kEndlessInterval{5};
constexpr const char* kJsonFile = "perftest_out.json";

// Far deeper than any card's queue; each place in the window costs memory.
constexpr std::uint64_t kGreatestDepth = 65536;
// Of all connections together, which takes about a gigabyte.
constexpr std::uint64_t kGreatestWindow = kMostConnections * kReceiveDepth;
// A year, which keeps a deadline in nanoseconds far from overflow.
constexpr double kLongestDuration = 365.0 * 24 * 3600;

/// An option that stands for a setting.
struct Link {
  const char* option;
  const char* setting;
  const char* value = nullptr;  ///< Null for the option's own.
};

constexpr auto kGeneral =
    std::to_array<Link>({{"--transport", "TRANSPORT"}, {"--protocol", "PROTOCOL"}});
// -i joins the value of DEVICE later, as that may come from the environment.
constexpr auto kImplyingVerbs = std::to_array<Link>({{"-d", "DEVICE"},
                                                     {"-i", nullptr},
                                                     {"-x", "GID_INDEX"},
                                                     {"-R", "RDMACM", "on"},
                                                     {"-z", "RDMACM", "on"}});
// -q counts queue pairs, so an endpoint must not add more of its own.
constexpr auto kVerbsOnly =
    std::to_array<Link>({{"-q", "QUEUE_PAIRS", "1"},
                         {"-m", "MTU"},
                         {"-I", "INLINE_SIZE"},
                         {"-S", "SERVICE_LEVEL"},
                         {"--tclass", "TRAFFIC_CLASS"},
                         {"-T", "TRAFFIC_CLASS"},
                         {"--pkey_index", "PKEY_INDEX"},
                         {"--ipv6", "GID_FAMILY", "ipv6"},
                         {"--use-srq", "SRQ", "on"},
                         {"--disable_pcie_relaxed", "RELAXED_ORDERING", "off"},
                         {"--use_cuda_dmabuf", "GPU_DIRECT", "dmabuf"}});

template <class Number>
std::optional<Number> number_within(std::string_view text, Number least, Number most) {
  Number value{};
  const auto parsed = std::from_chars(text.begin(), text.end(), value);
  const bool whole_text = parsed.ec == std::errc{} && parsed.ptr == text.end();
  return whole_text && value >= least && value <= most ? std::optional(value) : std::nullopt;
}

bool is_word(const std::string& text, const char* word) {
  return strcasecmp(text.c_str(), word) == 0;
}

std::vector<std::uint64_t> read_sizes(const CommandLine& line, const Test& test) {
  const auto text = line.text("-s");
  const auto size = text ? parse_size(*text) : (test.latency ? kLatencySize : kBandwidthSize);
  if (!size) {
    line.refuse("-s", "a size such as 4096, 4k, 1.5MiB or 5G");
  }
  if (test.verb != Verb::kAtomic) {
    return line.given("-a") ? all_sizes() : std::vector{*size};
  }
  if (text && size != sizeof(std::uint64_t)) {
    throw UsageError("An atomic operation is always 8 bytes. Leave out -s.");
  }
  return {sizeof(std::uint64_t)};
}

void read_counts(const CommandLine& line, Options& options) {
  const Test& test = options.test;
  options.connections = read_count(line, "-q", 1, 1, kMostConnections);
  if (test.latency && options.connections > 1) {
    throw UsageError("-q: a latency test has one connection. Leave it out, or run a _bw test.");
  }
  options.iterations =
      read_count(line, "-n", test.name == "write_bw" ? kWriteBandwidthIterations : kIterations, 1,
                 std::numeric_limits<std::int64_t>::max() / options.connections);
  const std::uint64_t deepest = std::min(kGreatestDepth, kGreatestWindow / options.connections);
  const std::uint64_t depth = read_count(line, "-t", kDepth, 1, deepest);
  options.depth = test.latency ? 1 : depth;
  if (test.latency && depth > 1 && line.given("-t")) {
    options.notes.emplace_back("-t has no effect on a latency test.");
  }
  options.receive_depth = read_count(line, "-r", std::max(depth, kReceiveDepth), 1, deepest);
}

void read_times(const CommandLine& line, Options& options) {
  if (const auto text = line.text("-D")) {
    const auto seconds = number_within(*text, 0.001, kLongestDuration);
    if (!seconds) {
      line.refuse("-D", "a number of seconds such as 10 or 0.5");
    }
    options.duration.emplace(*seconds);
  }
  options.endless = line.given("--run_infinitely");
  const bool has_margin = options.duration && !options.endless;
  if (options.endless) {
    options.duration = options.duration.value_or(kEndlessInterval);
    if (line.given("-a") || line.given("--plot")) {
      throw UsageError("--run_infinitely repeats one size. Leave out -a and --plot.");
    }
  }
  options.margin = has_margin ? default_margin(*options.duration) : Seconds{};
  if (const auto text = line.text("-f")) {
    const auto seconds = number_within(*text, 0.0, kLongestDuration);
    if (!seconds || (has_margin && 2 * *seconds >= options.duration->count())) {
      line.refuse("-f", "a number of seconds below half of -D");
    }
    if (has_margin) {
      options.margin = Seconds(*seconds);
    } else {
      options.notes.emplace_back(options.endless ? "-f has no effect with --run_infinitely."
                                                 : "-f has no effect without -D.");
    }
  }
}

void read_workload(const CommandLine& line, Options& options) {
  options.sizes = read_sizes(line, options.test);
  read_counts(line, options);
  read_times(line, options);
  options.bidirectional = line.given("-b");
  options.full_warm_up = line.given("--perform_warm_up");
  options.check = line.given("--check");
  if (const auto kind = line.text("-A")) {
    options.compare_swap = is_word(*kind, "CMP_AND_SWAP");
    if (!options.compare_swap && !is_word(*kind, "FETCH_AND_ADD")) {
      line.refuse("-A", "FETCH_AND_ADD or CMP_AND_SWAP");
    }
  }
  if (const auto kind = line.text("-c"); kind && !is_word(*kind, "RC")) {
    throw UsageError(
        fmt::format("-c {} is not supported: Adverb has only reliable connections (RC). Use "
                    "perftest for the other kinds.",
                    printable(*kind)));
  }
}

void read_sides(const CommandLine& line, Options& options) {
  options.local = line.given("--local");
  options.ipv6_address = line.given("--ipv6-addr");
  if (const auto host = line.text("HOST")) {
    if (options.local) {
      throw UsageError("--local runs both sides here, so it takes no HOST.");
    }
    // An unset shell variable must not turn a client into a server that waits for ever.
    if (host->empty()) {
      line.refuse("HOST", "the server's name or address");
    }
    options.host = *host;
  }
  options.port = static_cast<std::uint16_t>(read_count(
      line, "-p", options.local ? 0 : kPerftestPort, options.host.empty() ? 0 : 1, 65535));
  if (const auto text = line.text("--cpus")) {
    if (!options.local) {
      throw UsageError("--cpus needs --local. Pin a single side with taskset.");
    }
    const std::size_t comma = text->find(',');
    const auto cpu = [](std::string part) {
      std::erase(part, ' ');
      return number_within(part, 0, CPU_SETSIZE - 1);
    };
    const auto server = cpu(text->substr(0, comma));
    const auto client = comma == std::string::npos ? std::nullopt : cpu(text->substr(comma + 1));
    if (!server || !client) {
      line.refuse("--cpus", "two CPU numbers such as 0,1");
    }
    options.cpus = {*server, *client};
  }
}

Output read_kind_of_output(const CommandLine& line, const Test& test) {
  const auto kind = line.text("--output");
  if (!kind) {
    return line.given("--json") ? Output::kJson : Output::kTable;
  }
  if (line.given("--json")) {
    throw UsageError("--output and --json both replace the table. Leave one of them out.");
  }
  if (test.latency && is_word(*kind, "latency")) {
    return Output::kLatency;
  }
  if (!test.latency && is_word(*kind, "bandwidth")) {
    return Output::kBandwidth;
  }
  if (!test.latency && is_word(*kind, "message_rate")) {
    return Output::kMessageRate;
  }
  line.refuse(
      "--output",
      fmt::format("{} in {}", test.latency ? "latency" : "bandwidth or message_rate", test.name));
}

void read_output(const CommandLine& line, Options& options) {
  const Test& test = options.test;
  options.output = read_kind_of_output(line, test);
  options.gigabits = line.given("--report_gbits");
  if (options.gigabits && test.latency) {
    options.notes.emplace_back("--report_gbits has no effect on a latency test.");
  }
  const bool only_receives =
      test.verb == Verb::kSend && options.host.empty() && !options.local && !options.bidirectional;
  options.peak = !test.latency && !line.given("-N") && !options.duration && !only_receives &&
                 options.iterations <= kMostIterationsWithPeak;
  options.json_file = line.text("--out_json_file");
  if (!options.json_file && line.given("--out_json")) {
    options.json_file = kJsonFile;
  }
  options.plot_file = line.text("--plot");
  for (const char* other : {".png", ".pdf", ".jpg", ".jpeg", ".eps"}) {
    if (strcasecmp(std::filesystem::path(options.plot_file.value_or("")).extension().c_str(),
                   other) == 0) {
      throw UsageError("--plot writes only SVG. Give a name that ends in .svg.");
    }
  }
  if (options.plot_file && options.sizes.front() == 0) {
    throw UsageError("--plot has logarithmic axes, on which -s 0 has no place. Use -a.");
  }
  if (options.plot_file && options.plot_file == options.json_file) {
    throw UsageError("--plot and --out_json name the same file. Choose another for one of them.");
  }
}

// Returns the options among `links` that were given.
std::vector<std::string> follow(std::span<const Link> links, const CommandLine& line,
                                Options& options) {
  std::vector<std::string> given;
  for (const Link& link : links) {
    if (const auto text = line.text(link.option)) {
      given.emplace_back(link.option);
      if (link.setting != nullptr) {
        options.settings.push_back(
            {link.option, link.setting, link.value != nullptr ? link.value : *text});
      }
    }
  }
  return given;
}

}  // namespace

std::uint64_t read_count(const CommandLine& line, const std::string& name, std::uint64_t fallback,
                         std::uint64_t least, std::uint64_t most) {
  const auto text = line.text(name);
  const auto value = text ? number_within(*text, least, most) : fallback;
  if (!value) {
    line.refuse(name, fmt::format("a whole number from {} to {}", least, most));
  }
  return *value;
}

GpuMemory read_gpu_memory(const CommandLine& line) {
  const std::string text = line.text("--cuda-memory").value_or(kGpuMemoryNames.front());
  const auto* kind =
      std::ranges::find_if(kGpuMemoryNames, [&](const char* name) { return is_word(text, name); });
  if (kind == kGpuMemoryNames.end()) {
    line.refuse("--cuda-memory", "device, pool, vmm or managed");
  }
  return static_cast<GpuMemory>(kind - kGpuMemoryNames.begin());
}

void read_gpu(const CommandLine& line, Options& options) {
  if (!line.text("--use_cuda")) {
    for (const char* name : {"--use_cuda_dmabuf", "--cuda-memory"}) {
      if (line.text(name)) {
        throw UsageError(fmt::format("{} needs a GPU's number, such as --use_cuda=0.", name));
      }
    }
    return;
  }
  options.gpu =
      static_cast<int>(read_count(line, "--use_cuda", 0, 0, std::numeric_limits<int>::max()));
  options.gpu_memory = read_gpu_memory(line);
}

void read_settings(const CommandLine& line, Options& options) {
  if (line.given("-T") && line.given("--tclass") && line.text("-T") != line.text("--tclass")) {
    throw UsageError("-T and --tclass both set the traffic class. Leave one of them out.");
  }
  follow(kGeneral, line, options);
  options.verbs_only = follow(kVerbsOnly, line, options);
  options.device_port = line.text("-i");
  if (const auto implying = follow(kImplyingVerbs, line, options); !implying.empty()) {
    const std::string transport = line.text("--transport").value_or("auto");
    if (!is_word(transport, "auto") && !is_word(transport, "verbs")) {
      throw UsageError(fmt::format("{} implies --transport verbs, not {}. Leave one of them out.",
                                   implying.front(), printable(transport)));
    }
    options.settings.push_back({implying.front(), "TRANSPORT", "verbs"});
  }
}

Seconds default_margin(Seconds duration) { return Seconds(std::floor(duration.count() / 4)); }

Options read_options(const Test& test, const CommandLine& line) {
  Options options;
  options.test = test;
  read_workload(line, options);
  read_sides(line, options);
  read_gpu(line, options);
  read_output(line, options);
  read_settings(line, options);
  return options;
}

}  // namespace adverb::perf
