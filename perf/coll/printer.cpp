// As in nccl-tests, every line of the table but the rows starts with #.

#include "perf/coll/printer.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <utility>

namespace adverb::perf::coll {
namespace {

constexpr std::string_view kLine = "{:1}{:>10} {:>10} {:>8} {:>10} {:>8} {:>8}  {}\n";

std::string plural(std::uint64_t count, const char* noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string title_of(const Work& work, const adv_group_info& job) {
  const Operation& operation = work.operation;
  std::string title(operation.name);
  title += operation.reduces ? fmt::format(" ({})", work.reduction.name) : "";
  title += operation.rooted ? fmt::format(", root {}", work.root) : "";
  title += work.in_place && operation.code != ADV_BROADCAST ? ", in place" : "";
  return fmt::format("{}: {} on {}", title, plural(job.size, "rank"), plural(job.hosts, "host"));
}

}  // namespace

void Printer::begin(const adv_group_info& job, std::string gpu, std::vector<std::string> notes) {
  job_ = job;
  gpu_ = std::move(gpu);
  notes_ = std::move(notes);
  if (plan_.json) {
    return;
  }
  std::string text = fmt::format("# {}\n", title_of(plan_.work, job));
  text += gpu_.empty() ? "" : fmt::format("# GPU of rank 0: {}\n", printable(gpu_));
  for (const std::string& note : notes_) {
    text += fmt::format("# Note: {}\n", printable(note));
  }
  text += fmt::format(kLine, "#", "size", "count", "type", "time", "algbw", "busbw", "algorithm");
  text += fmt::format(kLine, "#", "(B)", "(elements)", "", "(us)", "(GB/s)", "(GB/s)", "");
  print_now(text.substr(0, text.find_last_not_of(" \n") + 1) + "\n");
}

double Printer::gigabytes_per_s(const Timing& timing) const {
  return static_cast<double>(plan_.work.size_for(timing.count, job_.size)) / timing.mean / 1e3;
}

void Printer::add(const Timing& timing) {
  timings_.push_back(timing);
  if (!plan_.json) {
    const Work& work = plan_.work;
    const auto rounded = [](double value) { return fmt::format("{:.2f}", value); };
    const double rate = gigabytes_per_s(timing);
    print_now(fmt::format(kLine, "", work.size_for(timing.count, job_.size), timing.count,
                          work.operation.code == ADV_BARRIER ? "none" : work.type.name,
                          rounded(timing.mean), rounded(rate),
                          rounded(rate * work.bus_factor(job_.size)), timing.algorithm));
  }
}

void Printer::end(const std::string& error) {
  if (std::exchange(ended_, true)) {
    return;
  }
  if (plan_.json) {
    print_document(error);
    return;
  }
  for (const auto& [path, peers] : paths_) {
    print_now(fmt::format("# Path: {}, to {} of all ranks together\n",
                          printable(path == "shm shm" ? "shm" : path), plural(peers, "peer")));
  }
  if (plan_.check && error.empty() && !timings_.empty()) {
    print_now("# Every element of these rows was right on every rank.\n");
  }
}

void Printer::print_document(const std::string& error) const {
  using Json = nlohmann::ordered_json;
  const Work& work = plan_.work;
  const auto only_if = [](bool applies, const Json& value) { return applies ? value : Json(); };
  Json document{{"test", "coll"},
                {"operation", work.operation.name},
                {"type", only_if(work.operation.code != ADV_BARRIER, work.type.name)},
                {"reduction", only_if(work.operation.reduces, work.reduction.name)},
                {"root", only_if(work.operation.rooted, work.root)},
                {"in_place", work.in_place},
                {"check", plan_.check},
                {"ranks", only_if(job_.size != 0, job_.size)},
                {"hosts", only_if(job_.size != 0, job_.hosts)},
                {"launcher", job_.launcher != nullptr ? job_.launcher : "none"},
                {"gpu", only_if(!gpu_.empty(), gpu_)},
                {"notes", notes_},
                {"paths", Json::array()},
                {"results", Json::array()}};
  for (const auto& [path, peers] : paths_) {
    const std::size_t space = path.find(' ');
    document["paths"].push_back({{"transport", path.substr(0, space)},
                                 {"path", space == std::string::npos ? "" : path.substr(space + 1)},
                                 {"peers", peers}});
  }
  for (const Timing& timing : timings_) {
    const double rate = gigabytes_per_s(timing);
    document["results"].push_back({{"bytes", work.size_for(timing.count, job_.size)},
                                   {"count", timing.count},
                                   {"iterations", timing.iterations},
                                   {"algorithm", timing.algorithm},
                                   {"mean_us", timing.mean},
                                   {"slowest_rank_us", timing.slowest},
                                   {"algbw_gb_per_s", rate},
                                   {"busbw_gb_per_s", rate * work.bus_factor(job_.size)}});
  }
  if (!error.empty()) {
    document["error"] = error;
  }
  print_now(document.dump(2, ' ', true, Json::error_handler_t::replace) + "\n");
}

}  // namespace adverb::perf::coll
