#include "tools/pair/meeting.hpp"

#include <fmt/core.h>

#include <array>

#include "perf/host_port.hpp"
#include "perf/interrupt.hpp"
#include "perf/text.hpp"
#include "perf/tool_settings.hpp"
#include "tools/pair/wire.hpp"

namespace adverb::tools {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// Scripts start the listener in the background and the client right after it.
constexpr auto kServerStart = 2s;
constexpr auto kRetryPause = 100ms;
// A doctor greets as soon as it is connected; another program may never.
constexpr auto kGreetingWait = 15s;
// Longer than any step, and than Soft-RoCE takes to destroy a queue pair on a dead interface.
constexpr auto kTurnWait = 90s;
constexpr auto kPartingWait = 5s;
// The measuring commands open with this tag too, so they learn at once whom they have met.
constexpr Tag kGreetingTag = 1;
constexpr Tag kFirstLaneTag = 16;

Engine make_engine() {
  try {
    Config config = perf::tool_config();
    config.set("TRANSPORT", "tcp").set("PROTOCOL", "eager").set("FAILOVER", "off");
    return Engine(config, Mode::kThreaded);
  } catch (const Error& error) {
    if (error.code() == Errc::bad_setting) {
      throw perf::UsageError(error.what());
    }
    throw;
  }
}

std::uint16_t or_default(std::optional<std::uint16_t> port) {
  return port ? *port : perf::default_port(perf::tool_config());
}

// If it is still pending at the deadline, the result is Errc::timed_out.
template <class AnyRequest>
Result await(AnyRequest& request, Clock::time_point deadline = Clock::time_point::max()) {
  while (true) {
    Result result = request.try_wait(kSlice);
    if (!request.pending()) {
      return result;
    }
    throw_if_interrupted();
    if (Clock::now() >= deadline) {
      return result;
    }
  }
}

}  // namespace

void throw_if_interrupted() {
  if (perf::interrupted()) {
    throw Interrupted();
  }
}

Meeting Meeting::await_client(std::optional<std::uint16_t> port,
                              const std::function<void(std::uint16_t)>& listening) {
  Engine engine = make_engine();
  Endpoint client;
  {
    // It closes here, so a second client is refused and not left waiting.
    const Listener listener = engine.listen(fmt::format(":{}", or_default(port)));
    listening(listener.port());
    EndpointRequest accepted = listener.accept();
    (void)await(accepted);
    client = accepted.wait();
  }
  return {std::move(engine), std::move(client), Side::kServer};
}

Meeting Meeting::reach_server(const std::string& host, std::optional<std::uint16_t> port) {
  Engine engine = make_engine();
  Endpoint server;
  for (const auto deadline = Clock::now() + kServerStart; !server;) {
    EndpointRequest dialled = engine.connect(perf::HostPort(host, or_default(port)).address());
    const Result result = await(dialled);
    if (result.status != Errc::unreachable) {
      server = dialled.wait();
    } else if (Clock::now() >= deadline) {
      throw std::runtime_error(result.error + "\nStart `adverb doctor --listen` there first.");
    } else if (!perf::pause_for(kRetryPause)) {
      throw Interrupted();
    }
  }
  return {std::move(engine), std::move(server), Side::kClient};
}

Meeting::Meeting(Engine engine, Endpoint peer, Side side)
    : engine_(std::move(engine)), peer_(std::move(peer)), side_(side), address_(peer_.path().peer) {
  std::array<char, 4096> greeting{};
  Request heard = peer_.recv(0, greeting, {.ignore = kAnyTag});
  Request said = peer_.send(kGreetingTag, kGreeting);
  const Result result = await(heard, Clock::now() + kGreetingWait);
  if (!result && result.status != Errc::truncated && result.status != Errc::timed_out) {
    throw std::runtime_error(
        fmt::format("{} left before it said what it is: {}", address_, result.error));
  }
  if (const std::string objection = objection_to({greeting.data(), result ? result.size : 0});
      !objection.empty()) {
    Request flushed = peer_.flush();
    (void)await(flushed, Clock::now() + kPartingWait);
    throw std::runtime_error(fmt::format("{} {}", address_, objection));
  }
  (void)await(said, Clock::now() + kGreetingWait);
}

void Meeting::part() {
  Request closed = peer_.close();
  (void)await(closed, Clock::now() + kPartingWait);
}

Talk::Talk(const Meeting& meeting, std::uint32_t lane)
    : meeting_(meeting), tag_(kFirstLaneTag + lane), buffer_(kMostMessageBytes, '\0') {}

const std::optional<std::string>& Talk::peek() {
  if (!heard_ && !inbox_) {
    inbox_ = meeting_.peer_.recv(tag_, buffer_);
  }
  if (!heard_ && inbox_->test()) {
    const Result result = inbox_->try_wait();
    if (!result) {
      explain(result);
    }
    heard_ = buffer_.substr(0, result.size);
    inbox_.reset();
  }
  return heard_;
}

std::string Talk::trade(const std::string& mine, const Engine* other) {
  const auto deadline = Clock::now() + kTurnWait;
  // The receive comes first, as a peer that has heard its last message may leave.
  (void)peek();
  Request said = meeting_.peer_.send(tag_, mine);
  while (!peek()) {
    throw_if_interrupted();
    if (other != nullptr) {
      other->wait(1ms);
    } else {
      (void)inbox_->try_wait(kSlice);
    }
    if (Clock::now() >= deadline) {
      throw std::runtime_error(fmt::format(
          "{} has said nothing for {} s. It is stopped, or a device holds it: see its kernel log.",
          meeting_.address_, kTurnWait.count()));
    }
  }
  // If the peer has gone since it spoke, the next turn says so.
  (void)await(said, deadline);
  return *std::exchange(heard_, std::nullopt);
}

void Talk::explain(const Result& failed) const {
  if (failed.status == Errc::truncated) {
    throw std::runtime_error(
        fmt::format("{} sent a message that is too long. Run the same adverb on both hosts.",
                    meeting_.address_));
  }
  throw std::runtime_error(fmt::format("lost the {} before the checks were over: {}",
                                       meeting_.side_ == Side::kServer ? "client" : "listener",
                                       failed.error));
}

}  // namespace adverb::tools
