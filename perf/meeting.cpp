#include "perf/meeting.hpp"

#include <fmt/core.h>
#include <netdb.h>

#include <array>
#include <chrono>

#include "perf/host_port.hpp"
#include "perf/interrupt.hpp"
#include "perf/tool_settings.hpp"

namespace adverb::perf {
namespace {

using namespace std::chrono_literals;

// Scripts start the server in the background and the client right after it.
constexpr auto kServerStart = 2s;
constexpr auto kRetryPause = 100ms;
constexpr int kTriesForAFreePort = 4;

std::string host_of(const Options& options) {
  return !options.local ? options.host : options.ipv6_address ? "[::1]" : "127.0.0.1";
}

std::string ipv6_address_of(const std::string& host) {
  const addrinfo wanted{.ai_family = AF_INET6, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  int error = getaddrinfo(host.c_str(), nullptr, &wanted, &found);
  std::array<char, NI_MAXHOST> text{};
  if (error == 0) {
    error = getnameinfo(found->ai_addr, found->ai_addrlen, text.data(), text.size(), nullptr, 0,
                        NI_NUMERICHOST);
    freeaddrinfo(found);
  }
  if (error != 0) {
    throw std::runtime_error(fmt::format(
        "--ipv6-addr: \"{}\" has no IPv6 address: {}. Give one, or leave the option out.",
        printable(host), gai_strerror(error)));
  }
  return fmt::format("[{}]", text.data());
}

Endpoint await(const Engine& engine, EndpointRequest request) {
  while (!request.test()) {
    if (interrupted()) {
      throw std::runtime_error("interrupted.");
    }
    engine.wait();
  }
  return request.wait();
}

}  // namespace

Config make_config(const Options& options) {
  std::string option;
  try {
    Config config = tool_config();
    for (const Override& one : options.settings) {
      option = one.option;
      config.set(one.setting, one.value);
    }
    if (options.device_port) {
      option = "-i";
      const std::string device = config.get("DEVICE");
      config.set("DEVICE", device.substr(0, device.find(':')) + ":" + *options.device_port);
    }
    return config;
  } catch (const Error& error) {
    throw UsageError((option.empty() ? "" : option + " sets ") + error.what());
  }
}

Listener open_listener(const Engine& engine, const Options& options) {
  const std::string address = fmt::format("{}:{}", host_of(options), options.port);
  Listener listener = engine.listen(address);
  // A free port is printed, and scripts take the first line with the size in it for the result.
  const std::string size = std::to_string(options.sizes.front());
  for (int tries = 1; options.port == 0 && size.size() > 1 && tries < kTriesForAFreePort &&
                      std::to_string(listener.port()).find(size) != std::string::npos;
       ++tries) {
    listener = engine.listen(address);
  }
  return listener;
}

std::string server_address(const Options& options, std::uint16_t port) {
  HostPort server(host_of(options), port);
  if (options.ipv6_address && !server.host.starts_with('[')) {
    server.host = ipv6_address_of(server.host);
  }
  return server.address();
}

Endpoint await_client(const Engine& engine, const Listener& listener) {
  return await(engine, listener.accept());
}

Endpoint reach_server(const Engine& engine, const std::string& address) {
  const auto deadline = std::chrono::steady_clock::now() + kServerStart;
  while (true) {
    try {
      return await(engine, engine.connect(address));
    } catch (const Error& error) {
      if (error.code() != Errc::unreachable) {
        throw;
      }
      if (std::chrono::steady_clock::now() >= deadline || !pause_for(kRetryPause)) {
        throw PeerGone(fmt::format("{}\nStart the server first: the same command without HOST.",
                                   error.what()));
      }
    }
  }
}

}  // namespace adverb::perf
