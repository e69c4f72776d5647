// The two JSON documents: the program's own for --json, and perftest's for --out_json.

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "perf/columns.hpp"
#include "perf/files.hpp"
#include "perf/report.hpp"
#include "perf/text.hpp"

namespace adverb::perf {
namespace {

using Json = nlohmann::ordered_json;

std::string text_of(const Json& document) {
  return document.dump(2, ' ', true, Json::error_handler_t::replace) + "\n";
}

class JsonReport final : public Report {
 public:
  explicit JsonReport(const Options& options) : options_(options) {
    document_["test"] = options.test.name;
  }

  void listening(std::uint16_t port) override { tell_free_port(options_, port); }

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
    document_["connections"] = options_.connections_on(path.transport);
    document_["bidirectional"] = options_.bidirectional;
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
      result["mib_per_s"] = row.bandwidth(row.messages_per_s(), false);
      result["gbit_per_s"] = row.bandwidth(row.messages_per_s(), true);
      result["messages_per_s"] = row.messages_per_s();
      if (options_.bidirectional) {
        result["reverse_messages_per_s"] = row.reverse_per_s;
      }
      if (row.peak_per_s > 0) {
        result["peak_mib_per_s"] = row.bandwidth(row.peak_per_s, false);
      }
      result["depth"] = row.depth;
    }
    result["seconds"] = row.seconds;
  }

  void end(const std::string& error) override {
    document_["results"] = results_;
    if (!error.empty()) {
      document_["error"] = error;
    }
    print_now(text_of(document_));
  }

 private:
  const Options& options_;
  Json document_;
  Json results_ = Json::array();
};

std::string perftest_name(const Options& options) {
  // In the order of Verb.
  constexpr std::array kVerbs{"Send", "RDMA_Write", "RDMA_Read", "Atomic"};
  std::string name = kVerbs.at(static_cast<std::size_t>(options.test.verb));
  if (options.test.verb == Verb::kAtomic) {
    name += options.compare_swap ? "_CMP_AND_SWAP" : "_FETCH_AND_ADD";
  }
  name += options.bidirectional ? "_Bidirectional" : "";
  return name + (options.test.latency ? "_Latency_Test" : "_BW_Test");
}

class JsonFileReport final : public Report {
 public:
  explicit JsonFileReport(const Options& options) : options_(options) {}

  void begin(const Path& path, const std::vector<std::string>& notes) override {
    Json& info = document_["test_info"];
    info["test"] = perftest_name(options_);
    info["Device"] = path.device.substr(0, path.device.find(':'));
    info["Number_of_qps"] = options_.connections_on(path.transport);
    info["Connection_type"] = "RC";
    info["TX_depth"] = options_.depth;
    if (options_.gpu) {
      info["cuda_device"] = *options_.gpu;
    }
    info["transport"] = path.transport;
    info["description"] = path.description;
    info["notes"] = notes;
  }

  void add(const Row& row) override {
    Json result{{"MsgSize", row.bytes}, {"n_iterations", row.iterations}};
    for (const Column& column : columns_of(options_, row)) {
      result[column.key] = column.value;
    }
    if (options_.output != Output::kTable && options_.output != Output::kJson) {
      const Column chosen = chosen_column(options_, row);
      result[chosen.key] = chosen.value;
    }
    // perftest keeps only the last size.
    document_["results"] = result;
    if (options_.sizes.size() > 1) {
      document_["sweep"].push_back(result);
    }
    if (options_.endless) {
      save();
    }
  }

  void end(const std::string& error) override {
    if (!error.empty()) {
      document_["error"] = error;
    }
    if (document_.contains("results")) {
      save();
    }
  }

 private:
  void save() const { write_file(*options_.json_file, text_of(document_)); }

  const Options& options_;
  Json document_;
};

}  // namespace

std::unique_ptr<Report> make_json_file_report(const Options& options) {
  return std::make_unique<JsonFileReport>(options);
}

std::unique_ptr<Report> make_json_report(const Options& options) {
  return std::make_unique<JsonReport>(options);
}

}  // namespace adverb::perf
