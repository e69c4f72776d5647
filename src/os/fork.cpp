#include "os/fork.hpp"

#include <pthread.h>
#include <unistd.h>

#include <vector>

namespace adverb::os {
namespace {

struct Registry {
  std::mutex mutex;
  std::vector<bool> closed_in_child;
};

// Never destroyed: engines may outlive static destructors.
Registry* registry = nullptr;

// A child that kept our sockets would hide the parent's death from its peers.
void enter_child() {
  ++fork_generation;
  std::vector<bool>& closed = registry->closed_in_child;
  for (std::size_t fd = 0; fd < closed.size(); ++fd) {
    if (closed[fd]) {
      close(static_cast<int>(fd));
      closed[fd] = false;
    }
  }
  registry->mutex.unlock();
}

void install() {
  registry = new Registry;
  pthread_atfork([] { registry->mutex.lock(); }, [] { registry->mutex.unlock(); }, enter_child);
}

}  // namespace

unsigned fork_generation = 0;

std::unique_lock<std::mutex> hold_fork() {
  // Unlike the guard of a static, this is not left locked in a child that is forked meanwhile.
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, install);
  return std::unique_lock{registry->mutex};
}

void set_closed_in_child(int fd, bool closed) {
  std::vector<bool>& list = registry->closed_in_child;
  if (static_cast<std::size_t>(fd) >= list.size()) {
    if (!closed) {
      return;
    }
    list.resize(fd + 1);
  }
  list[fd] = closed;
}

}  // namespace adverb::os
