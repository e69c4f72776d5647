// Sends one message between two engines over loopback.

#include <adverb/adverb.hpp>
#include <array>
#include <exception>
#include <iostream>

int main() try {
  // Threaded, so that each progresses while this thread waits on the other.
  const adverb::Engine server(adverb::Mode::kThreaded);
  const adverb::Engine client(adverb::Mode::kThreaded);
  const adverb::Listener listener = server.listen("127.0.0.1:0");
  const adverb::Endpoint to_server = client.connect(listener.address()).wait();
  const adverb::Endpoint to_client = listener.accept().wait();

  const auto sent = std::to_array("hello");
  std::array<char, sent.size()> got{};
  to_server.send(1, sent).wait();
  to_client.recv(1, got).wait();
  std::cout << got.data() << " from Adverb " << adv_version() << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << "hello: " << error.what() << '\n';
  return 1;
}
