// An echo server and its client as Asio coroutines. The server runs until SIGINT or SIGTERM.
//
//   asio_echo serve :7471
//   asio_echo say HOST:7471 some words

#include <adverb/asio.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/experimental/awaitable_operators.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <iostream>
#include <string>
#include <vector>

namespace {

namespace asio = boost::asio;
using namespace asio::experimental::awaitable_operators;

constexpr adverb::Tag kText = 1;
constexpr std::size_t kLongestText = 1 << 20;  // What one client can make the server allocate.
constexpr std::chrono::seconds kPatience{30};  // Far more than a live server needs.

asio::awaitable<void> echo(adverb::AsioEngine& engine, adverb::Endpoint client) {
  std::string text;
  try {
    while (true) {
      const adverb::Result next = co_await engine.async_probe(client, kText);
      text.resize(std::min(next.size, kLongestText));
      co_await engine.async_recv(client, kText, text);
      co_await engine.async_send(client, kText, text);
    }
  } catch (const adverb::Error& error) {
    if (error.code() != adverb::Errc::closed) {
      std::cerr << error.what() << '\n';
    }
  }
}

asio::awaitable<void> serve(adverb::AsioEngine& engine, std::string address) {
  const adverb::Listener listener = engine.listen(address);
  std::cout << "listening on port " << listener.port() << '\n' << std::flush;
  while (true) {
    try {
      adverb::Endpoint client = co_await engine.async_accept(listener);
      co_spawn(engine.get_executor(), echo(engine, std::move(client)), asio::detached);
    } catch (const adverb::Error& error) {
      std::cerr << error.what() << '\n';  // No transport reaches that client.
    }
  }
}

asio::awaitable<void> say(adverb::AsioEngine& engine, std::string address,
                          std::vector<std::string> words) {
  const adverb::Endpoint server = co_await engine.async_connect(address);
  asio::steady_timer timer(engine.get_executor());
  for (const std::string& word : words) {
    std::string reply(word.size(), '\0');
    co_await engine.async_send(server, kText, word);
    timer.expires_after(kPatience);
    const auto first =
        co_await (engine.async_recv(server, kText, reply) || timer.async_wait(asio::use_awaitable));
    if (first.index() != 0) {
      throw std::runtime_error(address + ": no echo. Check that the server still runs.");
    }
    std::cout << reply << '\n';
  }
  co_await engine.async_close(server);
}

void rethrow(const std::exception_ptr& error) {
  if (error) {
    std::rethrow_exception(error);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string role = argc > 2 ? argv[1] : "";
  asio::io_context io;
  adverb::AsioEngine engine(io.get_executor());
  asio::signal_set signals(io);
  if (role == "serve") {
    signals.add(SIGINT);
    signals.add(SIGTERM);
    signals.async_wait([&](const auto&, int) { io.stop(); });
    co_spawn(io, serve(engine, argv[2]), rethrow);
  } else if (role == "say") {
    co_spawn(io, say(engine, argv[2], {argv + 3, argv + argc}), rethrow);
  } else {
    std::cerr << "usage: asio_echo serve ADDRESS\n       asio_echo say ADDRESS WORD...\n";
    return 2;
  }
  io.run();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
