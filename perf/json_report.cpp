#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "perf/report.hpp"
#include "perf/text.hpp"

namespace adverb::perf {
namespace {

using Json = nlohmann::ordered_json;

class JsonReport final : public Report {
 public:
  explicit JsonReport(const Options& options) : options_(options) {
    document_["test"] = options.test.name;
  }

  void listening(std::uint16_t port) override {
    // Otherwise nobody could learn which port was free.
    if (options_.port == 0) {
      fmt::print(stderr, "Waiting for a client on port {}\n", port);
    }
  }

  void uses(const GpuUse& gpu) override {
    document_["gpu"] = {{"number", gpu.path.gpu},     {"name", gpu.name},
                        {"memory", gpu.path.memory},  {"way", gpu.path.way},
                        {"why", gpu.path.why},        {"direct_bytes", gpu.direct_bytes},
                        {"ipc_bytes", gpu.ipc_bytes}, {"staged_bytes", gpu.staged_bytes}};
  }

  void begin(const Path& path, const std::vector<std::string>& notes) override {
    document_["transport"] = path.transport;
    document_["path"] = path.device;
    document_["description"] = path.description;
    document_["why"] = path.why;
    document_["check"] = options_.check;
    if (options_.test.verb == Verb::kAtomic) {
      document_["atomic_type"] = options_.compare_swap ? "CMP_AND_SWAP" : "FETCH_AND_ADD";
    }
    document_["notes"] = notes;
  }

  void add(const Row& row) override {
    Json& result = results_.emplace_back();
    result["bytes"] = row.bytes;
    result["iterations"] = row.iterations;
    result["protocol"] = adv_protocol_name(row.protocol);
    if (options_.test.latency) {
      result["p50_us"] = row.latency.p50;
      result["p99_us"] = row.latency.p99;
      result["p999_us"] = row.latency.p999;
      result["min_us"] = row.latency.min;
      result["max_us"] = row.latency.max;
      result["mean_us"] = row.latency.mean;
      result["stdev_us"] = row.latency.stdev;
    } else {
      result["mib_per_s"] = row.mib_per_s();
      result["messages_per_s"] = row.messages_per_s();
      result["depth"] = row.depth;
    }
    result["seconds"] = row.seconds;
  }

  void end(const std::string& error) override {
    document_["results"] = results_;
    if (!error.empty()) {
      document_["error"] = error;
    }
    print_now(document_.dump(2, ' ', true, Json::error_handler_t::replace) + "\n");
  }

 private:
  const Options& options_;
  Json document_;
  Json results_ = Json::array();
};

}  // namespace

std::unique_ptr<Report> make_json_report(const Options& options) {
  return std::make_unique<JsonReport>(options);
}

}  // namespace adverb::perf
