// A tensor service: each call is one message, a small header and a large payload, and so is its
// reply. One thread serves any number of clients, and none can hold up or harm the others.
//
//   tensor_rpc serve :7471
//   tensor_rpc call HOST:7471 BYTES CALLS [echo|scale]
//
// Both are one user's. Two hosts need the same secret: see docs/security.md.

#include <adverb/adverb.hpp>
#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <cstdint>
#include <iostream>
#include <map>
#include <numeric>
#include <span>
#include <string>
#include <vector>

namespace {

constexpr adverb::Tag kCall = 1;
constexpr adverb::Tag kReply = 2;
constexpr std::size_t kLargestTensor = 1 << 30;  // What one client can make the server allocate.

struct Header {
  std::uint64_t id = 0;
  float factor = 1;  // The reply is the tensor times this.
  std::uint32_t reserved = 0;
};

// Header and tensor travel as one message without being copied together.
std::array<adverb::Segment, 2> message(Header& header, std::span<float> tensor) {
  return {adverb::segment(std::span(&header, 1)), adverb::segment(tensor)};
}

std::span<float> floats(const adverb::Region& region, std::size_t bytes) {
  return {reinterpret_cast<float*>(region.bytes().data()), bytes / sizeof(float)};
}

// The server's side of one client: probe for a call's size, receive it, reply, and again.
class Session {
 public:
  Session(const adverb::Engine& engine, adverb::Endpoint client)
      : engine_(engine), client_(std::move(client)) {}

  // Goes on until an operation is pending; the queue then reports it. Throws if the client is gone.
  void resume() {
    do {
      request_ = next(request_.wait());
    } while (!request_.pending());
  }

 private:
  enum class Step { kProbing, kReceiving, kReplying };

  adverb::Request next(const adverb::Result& last) {
    if (step_ == Step::kReplying) {
      step_ = Step::kProbing;
      return client_.probe(kCall, {.claim = true, .queue = true, .user_data = this});
    }
    if (step_ == Step::kProbing) {
      step_ = Step::kReceiving;
      make_room(last.size - sizeof header_);
      return engine_.recv_claimed(last, message(header_, tensor_),
                                  {.queue = true, .user_data = this});
    }
    step_ = Step::kReplying;
    if (const float factor = header_.factor; factor != 1) {
      std::ranges::for_each(tensor_, [factor](float& value) { value *= factor; });
    }
    return client_.send(kReply, message(header_, tensor_), {.queue = true, .user_data = this});
  }

  void make_room(std::size_t bytes) {
    if (bytes > kLargestTensor || bytes % sizeof(float) != 0) {
      throw adverb::Error(
          adverb::Errc::protocol,
          client_.path().peer + ": a call must be a header and up to 1 GiB of floats.");
    }
    if (bytes > memory_.bytes().size()) {
      memory_ = adverb::Region::allocate(bytes);  // Registered once, not at each call.
    }
    tensor_ = floats(memory_, bytes);
  }

  const adverb::Engine& engine_;
  adverb::Endpoint client_;
  Header header_;
  adverb::Region memory_;
  std::span<float> tensor_;
  Step step_ = Step::kReplying;
  adverb::Request request_;  // Last, so that it ends before its buffers go.
};

class Server {
 public:
  explicit Server(const std::string& address) : listener_(engine_.listen(address)) {}

  [[noreturn]] void run() {
    std::cout << "listening on port " << listener_.port() << '\n' << std::flush;
    accept();
    std::array<adv_result, 64> results{};
    while (true) {
      engine_.wait();
      for (const adv_result& ended : engine_.poll(results)) {
        if (ended.user_data == nullptr) {
          accept();
        } else {
          resume(static_cast<Session*>(ended.user_data));
        }
      }
    }
  }

 private:
  void accept() {
    do {
      if (const adverb::Result result = accepting_.try_wait(); !result) {
        std::cerr << result.error << '\n';
      } else if (adverb::Endpoint client = accepting_.wait()) {
        auto session = std::make_unique<Session>(engine_, std::move(client));
        Session* const key = session.get();
        sessions_.emplace(key, std::move(session));
        resume(key);
      }
      accepting_ = listener_.accept({.queue = true});
    } while (!accepting_.pending());
  }

  void resume(Session* session) {
    try {
      session->resume();
    } catch (const adverb::Error& error) {
      if (error.code() != adverb::Errc::closed) {
        std::cerr << error.what() << '\n';
      }
      sessions_.erase(session);
    }
  }

  adverb::Engine engine_;
  adverb::Listener listener_;
  adverb::EndpointRequest accepting_;
  std::map<Session*, std::unique_ptr<Session>> sessions_;
};

void call(const std::string& address, std::size_t bytes, std::uint64_t calls, float factor) {
  const adverb::Engine engine;
  const adverb::Region input_memory = adverb::Region::allocate(bytes);
  const adverb::Region output_memory = adverb::Region::allocate(bytes);
  const std::span input = floats(input_memory, bytes);
  const std::span output = floats(output_memory, bytes);
  std::iota(input.begin(), input.end(), 1.0F);
  const adverb::Endpoint server = engine.connect(address).wait();
  std::cout << "connected over " << server.path() << '\n' << std::flush;

  const auto call_once = [&](std::uint64_t id) {
    Header question{id, factor};
    Header answer;
    adverb::Request reply = server.recv(kReply, message(answer, output));
    server.send(kCall, message(question, input)).wait();
    if (reply.wait().size != sizeof answer + input.size_bytes() || answer.id != id) {
      throw std::runtime_error(address + ": the reply does not belong to the call.");
    }
  };
  call_once(0);  // The server allocates; that is not timed.
  std::ranges::fill(output, 0.0F);
  const auto start = std::chrono::steady_clock::now();
  for (std::uint64_t id = 1; id <= calls; ++id) {
    call_once(id);
  }
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;

  if (!std::ranges::equal(input, output, {}, [factor](float value) { return value * factor; })) {
    throw std::runtime_error(address + ": the reply has wrong values.");
  }
  server.close().wait();
  std::cout << calls << " calls of " << input.size_bytes()
            << " bytes: " << static_cast<double>(calls) / time.count() << " calls/s\n";
}

std::uint64_t positive(const std::string& text) {
  std::uint64_t value = 0;
  const char* const end = text.data() + text.size();
  if (std::from_chars(text.data(), end, value).ptr != end || value == 0) {
    throw std::runtime_error("BYTES and CALLS must be whole numbers above 0.");
  }
  return value;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const std::string method = words.size() == 5 ? words[4] : "echo";
  if (words.size() == 2 && words[0] == "serve") {
    Server(words[1]).run();
  }
  if (words.size() < 4 || words.size() > 5 || words[0] != "call" ||
      (method != "echo" && method != "scale")) {
    std::cerr << "usage: tensor_rpc serve ADDRESS\n"
                 "       tensor_rpc call ADDRESS BYTES CALLS [echo|scale]\n";
    return 2;
  }
  call(words[1], positive(words[2]), positive(words[3]), method == "scale" ? 2.0F : 1.0F);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
