#include "perf/watch.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "perf/interrupt.hpp"

namespace adverb::perf {
namespace {

constexpr timespec kProgressEvery{.tv_nsec = 250'000'000};
// Longer than an interrupted side waits for its peer to take its last words.
constexpr timespec kGrace{.tv_sec = 3};

}  // namespace

Watch::Watch(const Engine& engine, Report& report)
    : engine_(engine), report_(report), stop_(eventfd(0, EFD_CLOEXEC)) {
  if (stop_ < 0) {
    throw std::system_error(errno, std::generic_category(), "cannot make an eventfd");
  }
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, &usual_mask_);
  try {
    thread_ = std::thread([this] { run(); });
  } catch (const std::system_error& error) {
    pthread_sigmask(SIG_SETMASK, &usual_mask_, nullptr);
    close(stop_);
    throw std::system_error(error.code(), "cannot start a thread");
  }
}

Watch::~Watch() {
  eventfd_write(stop_, 1);
  thread_.join();
  close(stop_);
  pthread_sigmask(SIG_SETMASK, &usual_mask_, nullptr);
}

void Watch::run() {
  pollfd stop{.fd = stop_, .events = POLLIN};
  const timespec* tick = report_.shows_progress() ? &kProgressEvery : nullptr;
  while (!interrupted()) {
    const int ready = ppoll(&stop, 1, tick, &usual_mask_);
    if (ready > 0) {
      return;
    }
    if (ready == 0) {
      report_.progress(count_.load(std::memory_order_relaxed));
    }
  }
  // A second signal must get through, wherever this thread waits.
  pthread_sigmask(SIG_SETMASK, &usual_mask_, nullptr);
  engine_.wake();
  if (ppoll(&stop, 1, &kGrace, nullptr) <= 0) {
    try {
      report_.end("");
    } catch (const std::exception& error) {
      std::fprintf(stderr, "adverb: %s\n", error.what());
    }
    end_if_interrupted();
  }
}

}  // namespace adverb::perf
