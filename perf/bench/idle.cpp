// idle SECONDS prints the share of a core, in percent, that two connected engines use while one
// waits and the other is threaded.

#include <adverb/adverb.hpp>
#include <chrono>
#include <ctime>
#include <iostream>
#include <string>

int main(int argc, char** argv) try {
  const std::chrono::seconds time(argc == 2 ? std::stoi(argv[1]) : 5);
  const adverb::Engine threaded(adverb::Mode::kThreaded);
  const adverb::Engine waiting;
  const adverb::Listener listener = threaded.listen("127.0.0.1:0");
  const adverb::Endpoint near = waiting.connect(listener.address()).wait();
  const adverb::Endpoint far = listener.accept().wait();
  near.send(0, {}).wait();
  far.recv(0, {}).wait();

  const std::clock_t before = std::clock();
  if (near.recv(0, {}).try_wait(time).status != adverb::Errc::timed_out) {
    throw std::runtime_error("the wait ended early");
  }
  const double used = static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC;
  std::cout << 100 * used / static_cast<double>(time.count()) << '\n';
} catch (const std::exception& error) {
  std::cerr << "idle: " << error.what() << '\n';
  return 1;
}
