// adverb_instructions COUNT passes 8-byte messages between two engines, for callgrind to count.
// ADVERB_TRANSPORT chooses the link.

#include <adverb/adverb.hpp>
#include <iostream>
#include <string>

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
    receiving_ = checked(adv_recv(from_.handle(), kTag, &received, sizeof received, nullptr,
                                  nullptr, &receive_)) == ADV_PENDING;
    sending_ = checked(adv_send(to_.handle(), kTag, &sent, sizeof sent, nullptr, nullptr,
                                &send_)) == ADV_PENDING;
  }

  // Each engine makes progress at least once. Testing a request does that too.
  void finish() {
    do {
      if (sending_) {
        sending_ = goes_on(send_);
      } else {
        checked(adv_engine_progress(sender_.handle()));
      }
      if (receiving_) {
        receiving_ = goes_on(receive_);
      } else {
        checked(adv_engine_progress(receiver_.handle()));
      }
    } while (sending_ || receiving_);
  }

 private:
  static bool goes_on(adv_request* request) {
    if (checked(adv_request_test(request, nullptr)) == ADV_PENDING) {
      return true;
    }
    adv_request_destroy(request);
    return false;
  }

  adverb::Engine sender_;
  adverb::Engine receiver_;
  adverb::Endpoint to_;
  adverb::Endpoint from_;
  adv_request* send_ = nullptr;
  adv_request* receive_ = nullptr;
  bool sending_ = false;
  bool receiving_ = false;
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
