#include "perf/sides.hpp"

#include <fmt/core.h>
#include <sys/resource.h>

#include <sstream>

#include "perf/meeting.hpp"
#include "perf/round.hpp"
#include "perf/sizes.hpp"
#include "perf/terms.hpp"
#include "perf/watch.hpp"

namespace adverb::perf {
namespace {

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

Row run_one_way(Round& round) {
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

Row run_both_ways(Round& mine, Round& theirs) {
  const Row own = mine.options().test.verb == Verb::kSend
                      ? measure_stream_both_ways(mine, theirs)
                      : measure_one_sided_both_ways(mine, theirs);
  const Row peers = mine.session().trade(own);
  const bool client = mine.session().side() == Side::kClient;
  Row row = client ? own : peers;
  row.reverse_per_s = (client ? peers : own).messages_per_s();
  const bool both_peaks = own.peak_per_s > 0 && peers.peak_per_s > 0;
  row.peak_per_s = both_peaks ? own.peak_per_s + peers.peak_per_s : 0;
  return row;
}

Row run_size(Session& session, const Options& options, const Buffers& buffers, std::uint64_t size) {
  const std::span<std::byte> memory = buffers.bytes();
  Round round(session, options, buffers, memory, size);
  if (!options.bidirectional) {
    return run_one_way(round);
  }
  Round reverse(session, options, buffers, memory.subspan(memory.size() / 2), size);
  return run_both_ways(round, reverse);
}

// Each connection has a socket, and the usual soft limit allows about a thousand.
void allow_all_descriptors() {
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
}

std::vector<std::string> notes_on(const Options& options, const Path& path,
                                  const std::string& demanded_transport) {
  std::vector<std::string> notes;
  if (path.transport == "tcp" && demanded_transport == "auto") {
    notes.emplace_back(
        "This run fell back to TCP, so it does not measure RDMA. --transport verbs makes that an "
        "error.");
  }
  if (path.transport != "verbs") {
    for (const std::string& option : options.verbs_only) {
      notes.push_back(fmt::format("{} has no effect on {}.", option, path.transport));
    }
  }
  notes.insert(notes.end(), options.notes.begin(), options.notes.end());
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
  Runner(const Options& options, Side side, Report& report)
      : options_(options),
        report_(report),
        side_(side),
        config_(make_config(options)),
        context_(config_),
        engine_(context_),
        watch_(engine_, report) {
    if (options.connections > 1) {
      allow_all_descriptors();
    }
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

  /// `widen` brings the session to a number of connections.
  void run(Endpoint peer, const std::function<void(Session&, std::uint64_t)>& widen) {
    Session session(engine_, std::move(peer), side_, watch_.count());
    try {
      session.agree(terms_of(options_, config_.get("PROTOCOL")));
      options_.connections = options_.connections_on(session.peer().path().transport);
      widen(session, options_.connections);
      // Not before they meet: touching gigabytes takes longer than a client waits for its server.
      const Buffers buffers = allocate(session);
      begin(session, buffers);
      do {
        for (const std::uint64_t size : options_.sizes) {
          const Row row = run_size(session, options_, buffers, size);
          report_gpu(session, buffers);
          // A peer that went on to close would take the path with it.
          session.trade(std::uint8_t{0});
          session.show_count(0);
          report_.add(row);
        }
      } while (options_.endless);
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

  void report_gpu(const Session& session, const Buffers& buffers) const {
    if (gpu_) {
      const auto counters = session.peer().counters();
      report_.uses({gpu_->name(), session.peer().path(buffers.bytes()),
                    counters.at("gpu_direct_bytes"), counters.at("gpu_ipc_bytes"),
                    counters.at("gpu_staged_bytes")});
    }
  }

  void begin(Session& session, const Buffers& buffers) const {
    const Path path = session.peer().path();
    std::vector<std::string> notes = notes_on(options_, path, config_.get("TRANSPORT"));
    const Placing mine{options_.gpu.value_or(-1), static_cast<std::uint16_t>(options_.gpu_memory),
                       static_cast<std::uint16_t>(buffers.why_plain().empty() ? 0 : 1)};
    if (mine.plain != 0) {
      notes.push_back(fmt::format("The {}'s buffers are not registered: {}", name_of(side_),
                                  buffers.why_plain()));
    }
    report_gpu(session, buffers);
    const Placing theirs = session.trade(mine);
    if (theirs.where() != mine.where()) {
      notes.push_back(fmt::format("The {} uses {}.", name_of(other(side_)), theirs.where()));
    }
    if (theirs.plain != 0) {
      notes.push_back(fmt::format("The {}'s buffers are not registered.", name_of(other(side_))));
    }
    report_.begin(path, notes);
  }

  Options options_;
  Report& report_;
  Side side_;
  Config config_;
  std::unique_ptr<Gpu> gpu_;
  Context context_;
  Engine engine_;
  Watch watch_;
};

}  // namespace

void run_server(const Options& options, Report& report) {
  Runner runner(options, Side::kServer, report);
  Listener listener = open_listener(runner.engine(), options);
  // After listening, as starting the driver may take longer than a client waits for its server.
  runner.open_gpu_if_wanted();
  report.listening(listener.port());
  runner.run(await_client(runner.engine(), listener), [&](Session& session, std::uint64_t total) {
    session.accept_more(listener, total);
    // A second client is refused, not left waiting.
    listener = {};
  });
}

void run_client(const Options& options, const std::function<std::uint16_t()>& port,
                Report& report) {
  Runner runner(options, Side::kClient, report);
  runner.open_gpu_if_wanted();
  const std::string address = server_address(options, port());
  runner.run(reach_server(runner.engine(), address),
             [&](Session& session, std::uint64_t total) { session.dial_more(address, total); });
}

}  // namespace adverb::perf
