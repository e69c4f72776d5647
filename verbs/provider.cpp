#include "verbs/provider.hpp"

#include "verbs/transport.hpp"

namespace adverb::verbs {

struct Provider::State : Devices {
  using Devices::Devices;

  const unsigned generation = os::fork_generation;
};

Provider::Provider(Options options, boost::asio::io_context& control, const os::Log& log)
    : state_(std::make_shared<State>(std::move(options), control, log)) {}

Provider::~Provider() {
  // A forked child has no control thread.
  if (state_->generation == os::fork_generation) {
    state_->close();
  }
}

std::vector<std::shared_ptr<memory::Domain>> Provider::domains() {
  std::vector<std::shared_ptr<memory::Domain>> result;
  try {
    Survey survey = state_->survey(topology::this_threads_node());
    for (const topology::Port& port : survey.ports) {
      if (const auto entry = survey.devices.extract(port.device)) {
        result.push_back(entry.mapped());
      }
    }
  } catch (const os::Error& error) {
    state_->log().write(ADV_LOG_DEBUG, "verbs: " + error.message());
  }
  return result;
}

std::shared_ptr<link::Transport> Provider::make_transport(std::shared_ptr<os::Poller> poller) {
  return std::make_shared<Transport>(state_, std::move(poller), topology::this_threads_node());
}

}  // namespace adverb::verbs
