#include "link/transport.hpp"
#include "tcp/transport.hpp"
#include "tests/link/suite.hpp"

namespace adverb::link::test {
namespace {

class TcpFactory final : public Factory {
 public:
  std::shared_ptr<Transport> make_transport(int /*side*/, std::shared_ptr<os::Poller> poller,
                                            boost::asio::io_context& /*control*/) override {
    return tcp::make_transport(std::move(poller));
  }
};

INSTANTIATE_TEST_SUITE_P(Tcp, LinkContract,
                         testing::Values(Variant{"Loopback",
                                                 [] { return std::make_unique<TcpFactory>(); }}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace adverb::link::test
