// One process of a test on several hosts, with the settings of its environment.
//
//   party rank            Joins its job, checks an allreduce, and prints its rank and paths.
//   party rank wait       The same, but first prints "joined" and waits for a line of input.
//   party listen          Prints its port and its address, and then the first text from anyone.
//   party send TO TEXT    Connects, and sends TEXT.
//
// With PARTY_USER, it first becomes that user, who may be unable to reach this program's file.

#include <grp.h>
#include <unistd.h>

#include <cstdlib>
#include <iostream>
#include <set>

#include "tests/networks/checked_sum.hpp"

namespace adverb::networks {
namespace {

constexpr Tag kText = 1;

void be_rank(bool waits) {
  const Engine engine;
  const Group group(engine);
  if (waits) {
    std::cout << "joined\n" << std::flush;
    std::cin.ignore();
  }
  checked_sum(group, 1, 0);
  checked_sum(group, 1 << 19, 1);
  std::set<std::string> devices;
  for (int rank = 0; rank < group.size(); ++rank) {
    if (const EndpointRef peer = group.endpoint(rank); peer && rank != group.rank()) {
      devices.insert(peer.path().device);
    }
  }
  std::cout << "rank " << group.rank() << " of " << group.size() << " by " << group.info().launcher
            << " over";
  for (const std::string& device : devices) {
    std::cout << ' ' << device;
  }
  std::cout << '\n' << std::flush;
  group.barrier().wait();
}

void be_listener() {
  const Engine engine;
  const Listener listener = engine.listen();
  std::cout << listener.port() << ' ' << listener.address() << '\n' << std::flush;
  std::string text(100, '\0');
  text.resize(engine.recv_any(kText, text).wait().size);
  std::cout << text << '\n';
}

void be_sender(const std::string& address, const std::string& text) {
  const Engine engine;
  const Endpoint peer = engine.connect(address).wait();
  peer.send(kText, text).wait();
  // The listener may be gone before it has answered.
  (void)peer.close().try_wait(std::chrono::minutes(2));
}

void change_user() {
  if (const char* const user = std::getenv("PARTY_USER")) {
    const auto id = static_cast<uid_t>(std::stoul(user));
    if (setgroups(0, nullptr) != 0 || setgid(id) != 0 || setuid(id) != 0) {
      throw std::runtime_error("cannot change the user");
    }
  }
}

}  // namespace
}  // namespace adverb::networks

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  adverb::networks::change_user();
  if (words.at(0) == "rank") {
    adverb::networks::be_rank(words.size() > 1);
  } else if (words.at(0) == "listen") {
    adverb::networks::be_listener();
  } else {
    adverb::networks::be_sender(words.at(1), words.at(2));
  }
} catch (const adverb::Error& error) {
  std::cout << adv_status_name(static_cast<adv_status>(error.code())) << ": " << error.what()
            << '\n';
  return 1;
} catch (const std::exception& error) {
  std::cout << error.what() << '\n';
  return 1;
}
