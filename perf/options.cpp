#include "perf/options.hpp"

#include <fmt/core.h>
#include <sched.h>
#include <strings.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <charconv>
#include <limits>

#include "perf/sizes.hpp"
#include "perf/text.hpp"

namespace adverb::perf {
namespace {

// perftest's defaults.
constexpr std::uint16_t kPort = 18515;
constexpr std::uint64_t kLatencySize = 2;
constexpr std::uint64_t kBandwidthSize = 65536;
constexpr std::uint64_t kIterations = 1000;
constexpr std::uint64_t kWriteBandwidthIterations = 5000;
constexpr std::uint64_t kDepth = 128;

// Far deeper than any card's queue; each place in the window costs memory.
constexpr std::uint64_t kGreatestDepth = 65536;
// A year, which keeps a deadline in nanoseconds far from overflow.
constexpr double kLongestDuration = 365.0 * 24 * 3600;
// Fits the longest option, and leaves its help room in 80 columns.
constexpr std::size_t kHelpColumn = 29;

// Values stay text, since CLI11 reads 010 as octal and lets -1 wrap round.
class CommandLine {
 public:
  explicit CommandLine(const Test& test)
      : app_(std::string(test.summary) + ". A server without HOST, a client with it.",
             "adverb " + std::string(test.name)) {
    app_.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
    app_.get_formatter()->column_width(kHelpColumn);
    app_.footer(fmt::format(
        "Examples:\n  adverb {0} --local --check\n  adverb {0} -d mlx5_0          (on node1)\n"
        "  adverb {0} -d mlx5_0 node1    (on another host)",
        test.name));
    value("HOST", "", "The server's name or address");
    value("-s,--size", "SIZE", "Such as 4096, 4k or 1M. Default: 2, or 64k for _bw");
    flag("-a,--all", "Every power of two from 2 bytes to 8 MiB");
    value("-n,--iters", "N", "Iterations. Default: 1000, or 5000 for write_bw");
    value("-D,--duration", "SECONDS", "Run each size for this long, in place of -n");
    value("-t,--tx-depth", "N", "Operations in flight in _bw tests. Default: 128");
    if (test.verb == Verb::kAtomic) {
      value("-A,--atomic_type", "KIND", "FETCH_AND_ADD (the default) or CMP_AND_SWAP");
    }
    value("-p,--port", "PORT", "The server's TCP port. Default: 18515");
    value("-d,--ib-dev", "DEVICE", "RDMA device; implies --transport verbs");
    value("-i,--ib-port", "N", "The device's port; implies --transport verbs");
    value("-x,--gid-index", "N", "GID index; implies --transport verbs");
    flag("-R,--rdma_cm", "Use librdmacm; implies --transport verbs");
    value("-m,--mtu", "BYTES", "MTU of the queue pairs: 256 to 4096");
    value("--transport", "NAME", "Demand auto, verbs, shm or tcp");
    value("--protocol", "NAME", "Demand auto, eager or rendezvous");
    value("--use_cuda", "N", "Put this side's buffers on GPU N");
    flag("--use_cuda_dmabuf", "Let the card reach the GPU by dma-buf only");
    value("--cuda-memory", "KIND", "device (the default), pool, vmm or managed");
    flag("--local", "Run both sides here, as two processes");
    value("--cpus", "A,B", "With --local, pin the server and the client");
    flag("--check", "Give each message a pattern and verify every byte");
    flag("--json", "Print one JSON document in place of the table");
  }

  /// False if it printed the help.
  bool parse(std::span<const char* const> arguments) {
    try {
      app_.parse(std::vector<std::string>(arguments.rbegin(), arguments.rend()));
      return true;
    } catch (const CLI::CallForHelp&) {
      fmt::print("{}", app_.help());
      return false;
    } catch (const CLI::ParseError& error) {
      throw UsageError(printable(error.what()) + ".");
    }
  }

  [[nodiscard]] std::optional<std::string> text(const std::string& name) const {
    const CLI::Option* option = app_.get_option_no_throw(name);
    if (option == nullptr || option->count() == 0) {
      return std::nullopt;
    }
    return CLI::detail::trim_copy(option->results().back());
  }

  [[nodiscard]] bool given(const std::string& name) const {
    return app_.get_option(name)->count() != 0 && app_.get_option(name)->as<bool>();
  }

  [[noreturn]] void refuse(const std::string& name, std::string_view takes) const {
    throw UsageError(fmt::format("{}: \"{}\" is not a valid value. It takes {}.", name,
                                 printable(text(name).value_or("")), takes));
  }

 private:
  void value(const std::string& names, const std::string& type, const std::string& help) {
    app_.add_option(names, CLI::callback_t{}, help)->type_name(type);
  }
  void flag(const std::string& names, const std::string& help) {
    app_.add_flag(names, help)->disable_flag_override();
  }

  CLI::App app_;
};

template <class Number>
std::optional<Number> number_within(std::string_view text, Number least, Number most) {
  Number value{};
  const auto parsed = std::from_chars(text.begin(), text.end(), value);
  const bool whole_text = parsed.ec == std::errc{} && parsed.ptr == text.end();
  return whole_text && value >= least && value <= most ? std::optional(value) : std::nullopt;
}

std::uint64_t count(const CommandLine& line, const std::string& name, std::uint64_t fallback,
                    std::uint64_t least, std::uint64_t most) {
  const auto text = line.text(name);
  const auto value = text ? number_within(*text, least, most) : fallback;
  if (!value) {
    line.refuse(name, fmt::format("a whole number from {} to {}", least, most));
  }
  return *value;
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
  if (line.given("-a") || (text && size != sizeof(std::uint64_t))) {
    throw UsageError("An atomic operation is always 8 bytes. Leave out -s and -a.");
  }
  return {sizeof(std::uint64_t)};
}

void read_workload(const CommandLine& line, Options& options) {
  const Test& test = options.test;
  options.sizes = read_sizes(line, test);
  options.iterations =
      count(line, "-n", test.name == "write_bw" ? kWriteBandwidthIterations : kIterations, 1,
            std::numeric_limits<std::int64_t>::max());
  const std::uint64_t depth = count(line, "-t", kDepth, 1, kGreatestDepth);
  options.depth = test.latency ? 1 : depth;
  if (const auto text = line.text("-D")) {
    const auto seconds = number_within(*text, 0.001, kLongestDuration);
    if (!seconds) {
      line.refuse("-D", "a number of seconds such as 10 or 0.5");
    }
    options.duration.emplace(*seconds);
  }
  if (const auto kind = line.text("-A")) {
    options.compare_swap = is_word(*kind, "CMP_AND_SWAP");
    if (!options.compare_swap && !is_word(*kind, "FETCH_AND_ADD")) {
      line.refuse("-A", "FETCH_AND_ADD or CMP_AND_SWAP");
    }
  }
}

void read_sides(const CommandLine& line, Options& options) {
  options.local = line.given("--local");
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
  options.port = static_cast<std::uint16_t>(
      count(line, "-p", options.local ? 0 : kPort, options.host.empty() ? 0 : 1, 65535));
  if (const auto text = line.text("--cpus")) {
    if (!options.local) {
      throw UsageError("--cpus needs --local. Pin a single side with taskset.");
    }
    const std::vector<std::string> parts = CLI::detail::split(*text, ',');
    const auto cpu = [&](std::size_t index) {
      return number_within(CLI::detail::trim_copy(parts[index]), 0, CPU_SETSIZE - 1);
    };
    if (parts.size() != 2 || !cpu(0) || !cpu(1)) {
      line.refuse("--cpus", "two CPU numbers such as 0,1");
    }
    options.cpus = {*cpu(0), *cpu(1)};
  }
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
  options.gpu = static_cast<int>(count(line, "--use_cuda", 0, 0, std::numeric_limits<int>::max()));
  if (const auto text = line.text("--cuda-memory")) {
    const auto* kind = std::ranges::find_if(kGpuMemoryNames,
                                            [&](const char* name) { return is_word(*text, name); });
    if (kind == kGpuMemoryNames.end()) {
      line.refuse("--cuda-memory", "device, pool, vmm or managed");
    }
    options.gpu_memory = static_cast<GpuMemory>(kind - kGpuMemoryNames.begin());
  }
  options.dmabuf = line.given("--use_cuda_dmabuf");
  if (options.dmabuf) {
    options.settings.emplace_back("GPU_DIRECT", "dmabuf");
  }
}

void read_settings(const CommandLine& line, Options& options) {
  for (const auto& [name, setting] : {std::pair{"--transport", "TRANSPORT"},
                                      {"--protocol", "PROTOCOL"},
                                      {"-d", "DEVICE"},
                                      {"-x", "GID_INDEX"},
                                      {"-m", "MTU"}}) {
    if (const auto text = line.text(name)) {
      options.settings.emplace_back(setting, *text);
    }
  }
  if (line.given("-R")) {
    options.settings.emplace_back("RDMACM", "on");
  }
  options.device_port = line.text("-i");
  options.mtu_given = line.text("-m").has_value();

  for (const char* name : {"-d", "-i", "-x", "-R"}) {
    if (line.text(name)) {
      const std::string transport = line.text("--transport").value_or("auto");
      if (!is_word(transport, "auto") && !is_word(transport, "verbs")) {
        throw UsageError(fmt::format("{} implies --transport verbs, not {}. Leave one of them out.",
                                     name, printable(transport)));
      }
      options.settings.emplace_back("TRANSPORT", "verbs");
      break;
    }
  }
}

}  // namespace

std::optional<Options> parse_options(const Test& test, std::span<const char* const> arguments) {
  CommandLine line(test);
  if (!line.parse(arguments)) {
    return std::nullopt;
  }
  Options options;
  options.test = test;
  options.check = line.given("--check");
  options.json = line.given("--json");
  read_workload(line, options);
  read_sides(line, options);
  read_gpu(line, options);
  read_settings(line, options);
  return options;
}

}  // namespace adverb::perf
