#include "perf/coll/plan.hpp"

#include <fmt/core.h>
#include <sched.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <limits>
#include <sstream>

#include "perf/option_table.hpp"
#include "perf/sizes.hpp"

namespace adverb::perf::coll {
namespace {

constexpr std::uint64_t kUsualSize = 1 << 20;
// Without -n, a size gets calls for this many bytes, within nccl-tests' count and perftest's.
constexpr std::uint64_t kBytesForEachSize = 256 << 20;
constexpr std::uint64_t kFewestCalls = 20;
constexpr std::uint64_t kMostCalls = 1000;
constexpr std::uint64_t kMostLocalRanks = 512;

constexpr auto kWhat = std::to_array<OptionRow>({
    {'s', "size", "SIZE", "Of the larger buffer, such as 4k. Default: 1M"},
    {'a', "all", "", "Every power of two up to 8 MiB"},
    {'b', "minbytes", "SIZE", "The first size of a range. Default: 2"},
    {'e', "maxbytes", "SIZE", "Its last size. Default: 8M"},
    {'f', "stepfactor", "N", "From one size to the next. Default: 2"},
    {'n', "iters", "N", "Calls for each size. Default: 1000 down to 20"},
    {0, "datatype", "TYPE", "Such as int32 or bfloat16. Default: float32"},
    {'o', "op", "REDUCTION", "sum, prod, min, max, avg, band, bor or bxor"},
    {'r', "root", "RANK", "The root. Default: 0"},
    {0, "in-place", "", "Use one buffer for input and output"},
    {0, "protocol", "NAME", "Demand auto, eager or rendezvous"},
    {0, "check", "", "Verify every element of every call on every rank"},
});

constexpr auto kWhere = std::to_array<OptionRow>({
    {0, "local", "", "Run the ranks here, without a launcher"},
    {0, "ranks", "N", "With --local, how many. Default: 2"},
    {0, "cpus", "A,B,...", "With --local, a CPU for each rank"},
    {0, "transport", "NAME", "Demand auto, verbs, shm or tcp"},
});

constexpr auto kCuda = std::to_array<OptionRow>({
    {0, "use_cuda", "N|rank", "Buffers on GPU N, or on that of the local rank"},
    {0, "use_cuda_dmabuf", "", "Let the card reach the GPU by dma-buf only"},
    {0, "cuda-memory", "KIND", "device (the default), pool, vmm or managed"},
});

constexpr auto kPrinting = std::to_array<OptionRow>({
    {0, "json", "", "Print one JSON document in place of the table"},
    {'h', "help", "", "Print this"},
    {'V', "version", "", "Print the version"},
});

std::vector<OptionGroup> groups() {
  return {{"What to measure", kWhat},
          {"Where", kWhere},
          port_options(),
          {"GPU memory", kCuda},
          {"Output", kPrinting}};
}

// "MPI_All-Reduce" and "all_reduce_perf" both give "allreduce".
std::string bare(std::string_view name) {
  std::string letters;
  for (const unsigned char c : name) {
    if (c != '_' && c != '-') {
      letters += static_cast<char>(std::tolower(c));
    }
  }
  for (const std::string_view prefix : {"mpi", "nccl"}) {
    letters.erase(0, letters.starts_with(prefix) ? prefix.size() : 0);
  }
  return letters.ends_with("perf") ? letters.substr(0, letters.rfind("perf")) : letters;
}

template <class Table>
const typename Table::value_type* look_up(const Table& table, std::string_view name) {
  const std::string wanted = bare(name);
  const auto found = std::ranges::find_if(table, [&](const auto& entry) {
    return !wanted.empty() && (wanted == bare(entry.name) || wanted == bare(entry.alias));
  });
  return found == table.end() ? nullptr : &*found;
}

template <class Table>
std::string names_in(const Table& table) {
  std::string names;
  for (const auto& entry : table) {
    names.append(names.empty() ? "" : &entry == &table.back() ? " or " : ", ").append(entry.name);
  }
  return names;
}

template <class Table>
void choose(const CommandLine& line, const char* option, const Table& table,
            typename Table::value_type& chosen) {
  if (const auto name = line.text(option)) {
    const auto* entry = look_up(table, *name);
    if (entry == nullptr) {
      line.refuse(option, names_in(table));
    }
    chosen = *entry;
  }
}

Work read_work(const CommandLine& line) {
  if (!line.given("OPERATION")) {
    throw UsageError(fmt::format("Name an OPERATION: {}.", names_in(kOperations)));
  }
  Work work;
  choose(line, "OPERATION", kOperations, work.operation);
  const Operation& operation = work.operation;
  const auto only_if = [&](bool applies, std::initializer_list<const char*> options,
                           const char* lack) {
    for (const char* option : options) {
      if (!applies && line.given(option)) {
        throw UsageError(fmt::format("{} does not apply to {}, which has no {}. Leave it out.",
                                     option, operation.name, lack));
      }
    }
  };
  only_if(operation.code != ADV_BARRIER,
          {"-s", "-a", "-b", "-e", "-f", "--datatype", "--in-place", "--check", "--use_cuda"},
          "data");
  only_if(operation.reduces, {"-o"}, "reduction");
  only_if(operation.rooted, {"-r"}, "root");
  if (const auto device = line.text("-d"); device && look_up(kTypes, *device) != nullptr) {
    throw UsageError(fmt::format("-d names an RDMA device. For the type, give --datatype {}.",
                                 printable(*device)));
  }
  choose(line, "--datatype", kTypes, work.type);
  choose(line, "-o", kReductions, work.reduction);
  if (work.reduction.code >= ADV_BIT_AND && work.type.floating()) {
    throw UsageError(
        fmt::format("{} takes only integers. Add --datatype int32.", work.reduction.name));
  }
  work.root = static_cast<std::uint32_t>(read_count(line, "-r", 0, 0, INT32_MAX));
  work.in_place = line.given("--in-place") || operation.code == ADV_BROADCAST;
  return work;
}

std::vector<std::uint64_t> read_range(const CommandLine& line) {
  const auto size = [&](const char* option, std::uint64_t fallback) {
    const auto text = line.text(option);
    const auto value = text ? parse_size(*text) : fallback;
    if (!value) {
      line.refuse(option, "a size such as 4096, 4k, 1.5MiB or 5G");
    }
    return *value;
  };
  if (!line.given("-a") && !line.given("-b") && !line.given("-e") && !line.given("-f")) {
    return {size("-s", kUsualSize)};
  }
  if (line.given("-s")) {
    throw UsageError("-s is one size, and -a, -b, -e and -f give a range. Leave one out.");
  }
  const std::uint64_t first = size("-b", all_sizes().front());
  const std::uint64_t last = size("-e", std::max(first, all_sizes().back()));
  if (first > last) {
    throw UsageError(fmt::format("the range from {} to {} is empty. Raise -e.", size_text(first),
                                 size_text(last)));
  }
  const std::uint64_t factor = read_count(line, "-f", 2, 2, 1024);
  std::vector<std::uint64_t> sizes;
  for (std::uint64_t next = first; next <= last; next = next == 0 ? 1 : next * factor) {
    sizes.push_back(next);
  }
  return sizes;
}

void read_ranks(const CommandLine& line, Plan& plan) {
  if (!line.given("--local")) {
    for (const char* option : {"--ranks", "--cpus"}) {
      if (line.given(option)) {
        throw UsageError(fmt::format("{} needs --local. Otherwise the launcher decides.", option));
      }
    }
    return;
  }
  if (auto text = line.text("--cpus")) {
    std::erase(*text, ' ');
    std::istringstream parts(*text + ",");
    for (std::string part; std::getline(parts, part, ',');) {
      int cpu = -1;
      const char* end = part.data() + part.size();
      if (std::from_chars(part.data(), end, cpu).ptr != end || cpu < 0 || cpu >= CPU_SETSIZE) {
        line.refuse("--cpus", "CPU numbers such as 0,1");
      }
      plan.cpus.push_back(cpu);
    }
  }
  const std::uint64_t ranks =
      read_count(line, "--ranks", std::max<std::size_t>(plan.cpus.size(), 2), 1, kMostLocalRanks);
  if (!plan.cpus.empty() && plan.cpus.size() != ranks) {
    line.refuse("--cpus", fmt::format("a CPU for each of the {} ranks", ranks));
  }
  plan.local_ranks = static_cast<int>(ranks);
  (void)plan.counts(ranks);
}

}  // namespace

std::vector<std::uint64_t> Plan::counts(std::uint64_t ranks) const {
  if (work.root >= ranks) {
    throw UsageError(fmt::format("-r: there is no rank {}. The last is {}.", work.root, ranks - 1));
  }
  std::vector<std::uint64_t> result;
  for (const std::uint64_t size : sizes) {
    const std::uint64_t count = work.count_for(size, ranks);
    if ((count != 0 || size == 0) && (result.empty() || count != result.back())) {
      result.push_back(count);
    }
  }
  if (result.empty()) {
    throw UsageError(fmt::format("{} is too little for one {}{}. The least size is {}.",
                                 size_text(sizes.back()), work.type.name,
                                 work.operation.has_blocks() ? " for each rank" : "",
                                 work.size_for(1, ranks)));
  }
  return result;
}

std::uint64_t Plan::iterations_for(std::uint64_t size) const {
  return iterations.value_or(
      std::clamp(kBytesForEachSize / std::max<std::uint64_t>(size, 1), kFewestCalls, kMostCalls));
}

CommandLine read_line(std::span<const char* const> arguments) {
  return {groups(), "OPERATION", arguments};
}

Plan read_plan(const CommandLine& line) {
  Plan plan;
  plan.work = read_work(line);
  plan.sizes =
      plan.work.operation.code == ADV_BARRIER ? std::vector<std::uint64_t>{0} : read_range(line);
  if (line.given("-n")) {
    plan.iterations = read_count(line, "-n", 0, 1, std::numeric_limits<std::int64_t>::max());
  }
  plan.check = line.given("--check");
  plan.json = line.given("--json");
  read_ranks(line, plan);
  plan.gpu_by_rank = line.text("--use_cuda") == "rank";
  if (plan.gpu_by_rank) {
    plan.shared.gpu_memory = read_gpu_memory(line);
  } else {
    read_gpu(line, plan.shared);
  }
  read_settings(line, plan.shared);
  return plan;
}

std::string help() {
  std::string text =
      "Usage: adverb coll OPERATION [OPTIONS]\n\n"
      "Time and bandwidth of a collective, as nccl-tests reports them. Start it on\n"
      "every rank with srun, mpirun or torchrun, or here with --local. OPERATION is\n"
      "barrier, broadcast, reduce, allreduce, gather, scatter, allgather,\n"
      "reduce_scatter or all_to_all, or their name in nccl-tests or MPI.\n";
  for (const OptionGroup& group : groups()) {
    text += help_for(group, {});
  }
  return text +
         "\nExamples:\n"
         "  adverb coll allreduce --local --ranks 4 -a --check\n"
         "  srun -N 8 adverb coll allreduce -b 8 -e 1G --datatype bfloat16\n"
         "  mpirun -n 16 adverb coll all_to_all -s 64M --use_cuda=rank\n"
         "  torchrun --nproc-per-node 2 --no-python adverb coll barrier\n";
}

}  // namespace adverb::perf::coll
