#include "perf/sides.hpp"

#include <fmt/core.h>

#include <sstream>

#include "perf/round.hpp"
#include "perf/sizes.hpp"
#include "perf/terms.hpp"

namespace adverb::perf {
namespace {

constexpr const char* kLoopback = "127.0.0.1";

/// What the sides tell each other of their buffers.
struct Placing {
  std::int32_t gpu = -1;
  std::uint16_t gpu_memory = 0;
  std::uint16_t plain = 0;

  [[nodiscard]] std::string where() const {
    return gpu < 0 ? "host memory"
                   : fmt::format("{} memory on GPU {}", kGpuMemoryNames.at(gpu_memory), gpu);
  }
};

Row run_round(Round& round) {
  const Test& test = round.options().test;
  using Family = std::pair<Row (*)(Round&), void (*)(Round&)>;
  const auto [measure, serve] = test.ping_pong() ? Family(measure_ping_pong, serve_ping_pong)
                                : test.verb == Verb::kSend
                                    ? Family(measure_stream, serve_stream)
                                    : Family(measure_one_sided, serve_one_sided);
  if (round.session().side() == Side::kServer) {
    serve(round);
    return round.session().hear<Row>();
  }
  const Row row = measure(round);
  round.session().tell(row);
  return row;
}

std::vector<std::string> notes_on(const Options& options, const Path& path) {
  std::vector<std::string> notes;
  if (options.mtu_given && path.transport != "verbs") {
    notes.push_back(fmt::format("-m has no effect on {}.", path.transport));
  }
  if (options.dmabuf && path.transport != "verbs") {
    notes.push_back(fmt::format("--use_cuda_dmabuf has no effect on {}.", path.transport));
  }
  for (const std::uint64_t size : options.sizes) {
    if (const std::uint64_t depth = Layout(options, size).depth; depth < options.most_in_flight()) {
      notes.push_back(fmt::format("To bound memory, --check limits the depth to {} at {}{}.", depth,
                                  size_text(size),
                                  size == options.sizes.back() ? "" : ", and further above"));
      break;
    }
  }
  return notes;
}

/// What a side has before it meets its peer.
class Runner {
 public:
  Runner(const Options& options, Side side)
      : options_(options),
        side_(side),
        config_(make_config(options)),
        context_(config_),
        engine_(context_) {
    // The two processes of --local have the same environment.
    if (!options.local || side == Side::kClient) {
      std::istringstream warnings(context_.warnings());
      for (std::string line; std::getline(warnings, line);) {
        fmt::print(stderr, "adverb: warning: {}\n", line);
      }
    }
  }

  [[nodiscard]] const Engine& engine() const { return engine_; }

  void open_gpu_if_wanted() {
    try {
      gpu_ = options_.gpu ? open_gpu(*options_.gpu) : nullptr;
    } catch (const std::runtime_error& error) {
      throw std::runtime_error(fmt::format("--use_cuda={}: {}", *options_.gpu, error.what()));
    }
  }

  void run(Endpoint peer, Report& report) {
    Session session(engine_, std::move(peer), side_);
    try {
      session.agree(terms_of(options_, config_.get("PROTOCOL")));
      // Not before they meet: touching gigabytes takes longer than a client waits for its server.
      const Buffers buffers = allocate(session);
      begin(session, buffers, report);
      for (const std::uint64_t size : options_.sizes) {
        Round round(session, options_, buffers, size);
        const Row row = run_round(round);
        report_gpu(session, buffers, report);
        // A peer that went on to close would take the path with it.
        session.trade(std::uint8_t{0});
        report.add(row);
      }
      session.finish();
    } catch (const Error& error) {
      session.explain(error);
    }
  }

 private:
  Buffers allocate(Session& session) const {
    try {
      return {context_, options_, gpu_.get()};
    } catch (const std::runtime_error& error) {
      session.fail(error.what());
    }
  }

  void report_gpu(const Session& session, const Buffers& buffers, Report& report) const {
    if (gpu_) {
      const auto counters = session.peer().counters();
      report.uses({gpu_->name(), session.peer().path(buffers.bytes()),
                   counters.at("gpu_direct_bytes"), counters.at("gpu_ipc_bytes"),
                   counters.at("gpu_staged_bytes")});
    }
  }

  void begin(Session& session, const Buffers& buffers, Report& report) const {
    const Path path = session.peer().path();
    std::vector<std::string> notes = notes_on(options_, path);
    const Placing mine{options_.gpu.value_or(-1), static_cast<std::uint16_t>(options_.gpu_memory),
                       static_cast<std::uint16_t>(buffers.why_plain().empty() ? 0 : 1)};
    if (mine.plain != 0) {
      notes.push_back(fmt::format("The {}'s buffers are not registered: {}", name_of(side_),
                                  buffers.why_plain()));
    }
    report_gpu(session, buffers, report);
    const Placing theirs = session.trade(mine);
    if (theirs.where() != mine.where()) {
      notes.push_back(fmt::format("The {} uses {}.", name_of(other(side_)), theirs.where()));
    }
    if (theirs.plain != 0) {
      notes.push_back(fmt::format("The {}'s buffers are not registered.", name_of(other(side_))));
    }
    report.begin(path, notes);
  }

  const Options& options_;
  Side side_;
  Config config_;
  std::unique_ptr<Gpu> gpu_;
  Context context_;
  Engine engine_;
};

}  // namespace

void run_server(const Options& options, Report& report) {
  Runner runner(options, Side::kServer);
  Listener listener =
      runner.engine().listen(fmt::format("{}:{}", options.local ? kLoopback : "", options.port));
  // After listening, as starting the driver may take longer than a client waits for its server.
  runner.open_gpu_if_wanted();
  report.listening(listener.port());
  Endpoint client = listener.accept().wait();
  // A second client is refused, not left waiting.
  listener = {};
  runner.run(std::move(client), report);
}

void run_client(const Options& options, const std::function<std::uint16_t()>& port,
                Report& report) {
  Runner runner(options, Side::kClient);
  runner.open_gpu_if_wanted();
  runner.run(reach_server(runner.engine(), options.local ? kLoopback : options.host, port()),
             report);
}

}  // namespace adverb::perf
