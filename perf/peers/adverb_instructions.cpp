// adverb_instructions COUNT passes 8-byte messages between two engines, for callgrind to count.
// ADVERB_TRANSPORT chooses the link.

#include <adverb/adverb.hpp>
#include <iostream>
#include <string>
#include <utility>

#include "counting.hpp"

namespace {

constexpr adverb::Tag kTag = 1;

adv_status checked(adv_status status) {
  if (status < 0) [[unlikely]] {
    throw std::runtime_error(adv_last_error());
  }
  return status;
}

class Engines {
 public:
  Engines() {
    const adverb::Listener listener = receiver_.listen("127.0.0.1:0");
    adverb::EndpointRequest dialling = sender_.connect(listener.address());
    while (!dialling.test()) {
      receiver_.wait(std::chrono::milliseconds(10));
    }
    to_ = dialling.wait();
    from_ = listener.accept().wait();
  }

  void post(const std::uint64_t& sent, std::uint64_t& received) {
    checked(
        adv_recv(from_.handle(), kTag, &received, sizeof received, nullptr, nullptr, &receive_));
    checked(adv_send(to_.handle(), kTag, &sent, sizeof sent, nullptr, nullptr, &send_));
  }

  // Each engine makes progress at least once.
  void finish() {
    do {
      advance(sender_, send_);
      advance(receiver_, receive_);
    } while (send_ != nullptr || receive_ != nullptr);
  }

 private:
  // Testing a request makes progress too.
  static void advance(adverb::Engine& engine, adv_request*& request) {
    if (request == nullptr) {
      checked(adv_engine_progress(engine.handle()));
    } else if (checked(adv_request_test(request, nullptr)) == ADV_OK) {
      adv_request_destroy(std::exchange(request, nullptr));
    }
  }

  adverb::Engine sender_;
  adverb::Engine receiver_;
  adverb::Endpoint to_;
  adverb::Endpoint from_;
  adv_request* send_ = nullptr;
  adv_request* receive_ = nullptr;
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::cerr << "usage: adverb_instructions COUNT\n";
    return 2;
  }
  Engines engines;
  adverb::bench::count_instructions(engines, std::stoull(argv[1]));
} catch (const std::exception& error) {
  std::cerr << "adverb_instructions: " << error.what() << '\n';
  return 1;
}
