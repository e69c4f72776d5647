// Run `hello` in one terminal, and `hello ADDRESS` in another or on another host. ADDRESS is what
// the first one prints, or HOST:PORT. From another host, HOST:PORT needs the user's secret file
// there too, as in a shared home folder: see docs/security.md.

#include <adverb/adverb.hpp>
#include <iostream>
#include <string>

constexpr adverb::Tag kGreeting = 1;

int main(int argc, char** argv) try {
  adverb::Engine engine;
  if (argc < 2) {
    adverb::Listener listener = engine.listen();
    std::cout << "listening on port " << listener.port() << " as " << listener.address() << '\n'
              << std::flush;
    adverb::Endpoint client = listener.accept().wait();
    const std::string text = "Hello, world";
    client.send(kGreeting, text).wait();
    client.close().wait();  // Proves that the text has arrived.
  } else {
    adverb::Endpoint server = engine.connect(argv[1]).wait();
    std::string text(100, '\0');
    text.resize(server.recv(kGreeting, text).wait().size);
    std::cout << text << " over " << server.path() << '\n';
  }
} catch (const adverb::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
