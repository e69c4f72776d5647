#include "tests/conformance/model_devices.hpp"

namespace adverb::conformance {
namespace {

Target modelled(const char* name, const model::Profile& profile, const Settings& settings = {}) {
  const bool rdmacm = profile.kind == model::Kind::iwarp || settings == Settings{{"RDMACM", "on"}};
  const auto make_devices = [=](const Setup& setup, int sides) {
    model::Profile device = profile;
    device.memlock = setup.memlock != 0 ? setup.memlock : device.memlock;
    device.max_msg_sz = setup.max_message != 0 ? setup.max_message : device.max_msg_sz;
    return std::make_unique<ModelDevices>(std::vector(sides, device), setup, rdmacm);
  };
  return {name, "verbs", Place::kThreads, settings, true, profile.atomics, make_devices};
}

}  // namespace

std::vector<Target> targets() {
  return {
      modelled("infiniband", model::infiniband()),
      modelled("infiniband_no_srq", model::infiniband(), {{"SRQ", "off"}}),
      modelled("roce", model::roce()),
      modelled("roce_rdmacm", model::roce(), {{"RDMACM", "on"}}),
      modelled("iwarp", model::iwarp()),
  };
}

}  // namespace adverb::conformance
