// ucx_instructions COUNT passes 8-byte messages between two UCX workers, for callgrind to count.
// UCX_TLS chooses the transport.

#include <iostream>
#include <string>

#include "counting.hpp"
#include "ucx.hpp"

namespace {

namespace ucx = adverb::bench::ucx;

class Workers {
 public:
  void post(const std::uint64_t& sent, std::uint64_t& received) {
    receive_ = ucx::checked(ucp_tag_recv_nbx(receiver_.handle(), &received, sizeof received,
                                             ucx::kTag, ucx::kWholeTag, &ucx::kPlain));
    send_ = ucx::checked(ucp_tag_send_nbx(to_, &sent, sizeof sent, ucx::kTag, &ucx::kPlain));
  }

  // Each worker makes progress at least once.
  void finish() {
    do {
      ucp_worker_progress(sender_.handle());
      ucx::reap(send_);
      ucp_worker_progress(receiver_.handle());
      ucx::reap(receive_);
    } while (send_ != nullptr || receive_ != nullptr);
  }

 private:
  ucx::Worker sender_;
  ucx::Worker receiver_;
  ucp_ep_h to_ = sender_.connect(receiver_.address().data());
  void* send_ = nullptr;
  void* receive_ = nullptr;
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::cerr << "usage: ucx_instructions COUNT\n";
    return 2;
  }
  Workers workers;
  adverb::bench::count_instructions(workers, std::stoull(argv[1]));
} catch (const std::exception& error) {
  std::cerr << "ucx_instructions: " << error.what() << '\n';
  return 1;
}
