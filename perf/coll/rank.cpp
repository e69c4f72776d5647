#include "perf/coll/rank.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <sstream>

#include "perf/buffers.hpp"
#include "perf/coll/reference.hpp"
#include "perf/interrupt.hpp"
#include "perf/sizes.hpp"

namespace adverb::perf::coll {
namespace {

using Clock = std::chrono::steady_clock;
using Microseconds = std::chrono::duration<double, std::micro>;

// How long a wait goes on before it looks for Ctrl-C.
constexpr std::chrono::milliseconds kLookEvery{100};
constexpr std::uint64_t kMostWarmUps = 100;
constexpr std::size_t kLongestRemark = 512;

Result complete(Request request) {
  while (!interrupted()) {
    Result result = request.try_wait(kLookEvery);
    if (result) {
      return result;
    }
    if (!request.pending() || result.status != Errc::timed_out) {
      throw Error(result.status, result.error);
    }
  }
  throw std::runtime_error("interrupted.");
}

// The options that make Buffers hold the largest size.
Options memory_for(const Plan& plan, const adv_group_info& job, bool on_gpu) {
  const std::uint64_t size = Part(plan.work, plan.counts(job.size).back(), 0, job.size).bytes();
  const auto installed =
      static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  if ((!on_gpu || plan.check) && size > installed / job.local_size) {
    throw std::runtime_error(fmt::format(
        "each of the {} ranks here needs {}, and this machine has {} of memory. Lower the size.",
        job.local_size, size_text(size), size_text(installed)));
  }
  Options options = plan.shared;
  options.sizes = {size};
  return options;
}

class Rank {
 public:
  Rank(const Plan& plan, const Context& context, const Group& group, const Gpu* gpu)
      : plan_(plan),
        group_(group),
        buffers_(context, memory_for(plan, group.info(), gpu != nullptr), gpu) {}

  [[nodiscard]] const Buffers& buffers() const { return buffers_; }

  /// Throws WrongResult.
  Timing measure(std::uint64_t count) {
    const Work& work = plan_.work;
    const Part part(work, count, group_.info().rank, group_.info().size);
    const std::uint64_t size = work.size_for(count, group_.info().size);
    const std::uint64_t calls = plan_.iterations_for(size);
    adv_collective call = ADV_INIT(adv_collective);
    call.operation = work.operation.code;
    call.type = work.type.code;
    call.reduction = work.reduction.code;
    call.root = work.root;
    call.input = buffers_.bytes().data() + part.input().offset;
    call.output = buffers_.bytes().data() + part.output().offset;
    call.count = count;

    const auto run = [&](std::uint64_t times) {
      return plan_.check ? run_checked(call, part, times) : run_timed(call, times);
    };
    run(std::min((calls / 10) + 1, kMostWarmUps));
    const double mine = run(calls).count() / static_cast<double>(calls);
    if (plan_.check) {
      agree_on_check(size);
    }
    std::vector<double> means(group_.info().size);
    complete(group_.allgather(std::span(&mine, 1), means));
    Timing timing{count, calls, 0, std::ranges::max(means), adv_algorithm_name(algorithm_)};
    for (const double mean : means) {
      timing.mean += mean / static_cast<double>(means.size());
    }
    return timing;
  }

  /// Only rank 0 gets them.
  [[nodiscard]] std::map<std::string, std::uint64_t> paths() const {
    std::map<std::string, std::uint64_t> peers;
    for (int rank = 0; rank < group_.size(); ++rank) {
      if (const EndpointRef peer = group_.endpoint(rank); peer && rank != group_.rank()) {
        const Path path = peer.path();
        ++peers[fmt::format("{} {}", path.transport, path.device)];
      }
    }
    std::string mine;
    for (const auto& [path, count] : std::exchange(peers, {})) {
      const std::string line = fmt::format("{} {}\n", count, path);
      mine += mine.size() + line.size() < kLongestRemark ? line : "";
    }
    mine.resize(kLongestRemark, '\n');
    std::string all(group_.rank() == 0 ? kLongestRemark * group_.info().size : 0, '\n');
    complete(group_.gather(mine, all, 0));
    std::istringstream lines(all);
    std::uint64_t count = 0;
    for (std::string path; lines >> count >> std::ws && std::getline(lines, path);) {
      peers[path] += count;
    }
    return peers;
  }

 private:
  Microseconds run_timed(const adv_collective& call, std::uint64_t times) {
    complete(group_.barrier());
    const Clock::time_point start = Clock::now();
    for (std::uint64_t done = 0; done < times; ++done) {
      algorithm_ = complete(group_.run(call)).value;
    }
    return Clock::now() - start;
  }

  Microseconds run_checked(const adv_collective& call, const Part& part, std::uint64_t times) {
    const Gpu* gpu = buffers_.gpu();
    std::vector<std::byte> copy(gpu != nullptr ? part.bytes() : 0);
    const std::span<std::byte> memory = gpu != nullptr ? copy : buffers_.bytes();
    Microseconds taken{};
    for (std::uint64_t done = 0; done < times; ++done, ++checked_) {
      part.fill(memory, checked_);
      if (!copy.empty()) {
        gpu->copy(buffers_.bytes().data(), copy.data(), copy.size());
      }
      taken += run_timed(call, 1);
      if (!copy.empty()) {
        gpu->copy(copy.data(), buffers_.bytes().data(), copy.size());
      }
      wrong_ = wrong_ ? wrong_ : part.verify(memory, checked_);
    }
    return taken;
  }

  void agree_on_check(std::uint64_t size) const {
    int first = wrong_ ? group_.rank() : group_.size();
    complete(group_.allreduce(std::span(&first, 1), Reduction::min));
    std::string what = wrong_.value_or("");
    if (first != group_.size()) {
      what.resize(kLongestRemark);
      complete(group_.broadcast(what, first));
      what.resize(std::min(what.find('\0'), what.size()));
    } else if (wrong_) {
      first = group_.rank();  // The collectives that carry the news are under test too.
    } else {
      return;
    }
    throw WrongResult(fmt::format("--check: the result of {} bytes is wrong on rank {}: {}", size,
                                  first, printable(what)));
  }

  const Plan& plan_;
  const Group& group_;
  Buffers buffers_;
  std::uint64_t algorithm_ = 0;
  std::uint64_t checked_ = 0;
  std::optional<std::string> wrong_;
};

std::vector<std::string> notes_on(const Plan& plan, const Context& context, const Rank& rank) {
  std::vector<std::string> notes;
  std::istringstream warnings(context.warnings());
  for (std::string line; std::getline(warnings, line);) {
    notes.push_back(line);
  }
  if (!rank.buffers().why_plain().empty()) {
    notes.push_back("The buffers are not registered: " + rank.buffers().why_plain());
  }
  if (const Gpu* gpu = rank.buffers().gpu(); gpu != nullptr && gpu->is_model()) {
    notes.emplace_back("The GPU is a model, so the times say nothing of a real one.");
  }
  if (plan.check) {
    notes.emplace_back("--check times each call by itself, which is slower.");
  }
  return notes;
}

}  // namespace

void run_rank(const Plan& plan, const Config& config, const Join& join,
              std::optional<Printer>& printer) {
  const Context context(config);
  const Engine engine(context);
  const Group group = join(engine);
  if (group.rank() != 0) {
    printer.reset();
  }
  // Joining cannot be interrupted, so until here a signal simply ends the process.
  if (printer || plan.local_ranks == 0) {
    catch_interrupts();
  }
  const std::vector<std::uint64_t> counts = plan.counts(group.info().size);
  const std::optional<int> number =
      plan.gpu_by_rank ? static_cast<int>(group.info().local_rank) : plan.shared.gpu;
  const std::unique_ptr<Gpu> gpu = number ? open_gpu(*number) : nullptr;
  Rank rank(plan, context, group, gpu.get());
  if (printer) {
    printer->begin(group.info(), gpu ? gpu->name() : "", notes_on(plan, context, rank));
  }
  // A launcher may kill all ranks once one has ended, so none ends before the report is out.
  const auto part = [&](const std::string& error) {
    auto paths = rank.paths();
    if (printer) {
      printer->used(std::move(paths));
      printer->end(error);
    }
    complete(group.barrier());
  };
  try {
    for (const std::uint64_t count : counts) {
      const Timing timing = rank.measure(count);
      if (printer) {
        printer->add(timing);
      }
    }
  } catch (const WrongResult& wrong) {
    part(wrong.what());
    throw;
  }
  part("");
}

}  // namespace adverb::perf::coll
