// ucx_stream BYTES COUNT WINDOW prints the tagged messages a second that UCX passes between two
// processes. It is the loop of `adverb send_bw`: unlike ucx_perftest, it reads no clock for each
// message. UCX_TLS chooses the transport.

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <iostream>
#include <string>

#include "two_sides.hpp"
#include "ucx.hpp"

namespace adverb::bench {
namespace {

constexpr std::size_t kReceiveDepth = 512;
constexpr std::uint64_t kWarmUp = 10'000;

struct Notice {
  std::array<std::byte, 1 << 16> address;
  std::atomic<int> stage{0};
};

class Side {
 public:
  Side(Notice& mine, const Notice& theirs, std::size_t size)
      : mine_(mine), theirs_(theirs), buffer_(size) {
    const std::vector<std::byte> address = worker_.address();
    if (address.size() > mine.address.size()) {
      throw std::runtime_error("the worker's address is too long");
    }
    std::ranges::copy(address, mine.address.begin());
    meet();
    peer_ = worker_.connect(theirs.address.data());
  }

  void meet() {
    for (const int stage = ++mine_.stage; theirs_.stage < stage;) {
      ucp_worker_progress(worker_.handle());
    }
  }

  void send(std::uint64_t count, std::size_t window) {
    repeat(count, window, [this] {
      return ucp_tag_send_nbx(peer_, buffer_.data(), buffer_.size(), ucx::kTag, &ucx::kPlain);
    });
  }

  void receive(std::uint64_t count, std::size_t window) {
    repeat(count, window, [this] {
      return ucp_tag_recv_nbx(worker_.handle(), buffer_.data(), buffer_.size(), ucx::kTag,
                              ucx::kWholeTag, &ucx::kPlain);
    });
  }

 private:
  template <class Post>
  void repeat(std::uint64_t count, std::size_t window, Post post) {
    std::vector<void*> requests(window);
    for (std::size_t slot = 0; count-- != 0; slot = slot + 1 == window ? 0 : slot + 1) {
      finish(requests[slot]);
      requests[slot] = ucx::checked(post());
    }
    for (void*& request : requests) {
      finish(request);
    }
  }

  void finish(void*& request) {
    for (ucx::reap(request); request != nullptr; ucx::reap(request)) {
      ucp_worker_progress(worker_.handle());
    }
  }

  Notice& mine_;
  const Notice& theirs_;
  std::vector<std::byte> buffer_;
  ucx::Worker worker_;
  ucp_ep_h peer_ = nullptr;
};

int measure(std::size_t size, std::uint64_t count, std::size_t window) {
  auto& notices = shared<std::array<Notice, 2>>();
  return on_two_sides([&](int index) {
    Side side(notices[index], notices[1 - index], size);
    std::chrono::duration<double> time{};
    for (const std::uint64_t times : {std::min(count, kWarmUp), count}) {
      const auto start = std::chrono::steady_clock::now();
      if (index == kClient) {
        side.send(times, window);
      } else {
        side.receive(times, std::max(window, kReceiveDepth));
      }
      side.meet();  // The server has them all.
      time = std::chrono::steady_clock::now() - start;
    }
    if (index == kClient) {
      std::cout << static_cast<double>(count) / time.count() << '\n' << std::flush;
    }
    // Neither may hang up while the other makes progress, which UCX would log as an error.
    ++notices[index].stage;
    while (notices[1 - index].stage != notices[index].stage) {
    }
  });
}

}  // namespace
}  // namespace adverb::bench

int main(int argc, char** argv) try {
  if (argc != 4 || std::stoull(argv[3]) == 0) {
    std::cerr << "usage: ucx_stream BYTES COUNT WINDOW\n";
    return 2;
  }
  return adverb::bench::measure(std::stoull(argv[1]), std::stoull(argv[2]), std::stoull(argv[3]));
} catch (const std::exception& error) {
  std::cerr << "ucx_stream: " << error.what() << '\n';
  return 1;
}
