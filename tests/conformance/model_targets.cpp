#include <gtest/gtest.h>

#include "tests/conformance/target.hpp"
#include "tests/model/model.hpp"

namespace adverb::conformance {
namespace {

class ModelDevices : public Devices {
 public:
  ModelDevices(const model::Profile& profile, int sides, const Setup& setup, bool rdmacm)
      : fabric_(profile, sides), card_checks_keys_(setup.card_checks_keys), rdmacm_(rdmacm) {}

  [[nodiscard]] std::string name(int side) const override { return fabric_.name(side); }

  void pause(int side, bool paused) override {
    if (paused) {
      fabric_.pause(side);
    } else {
      fabric_.resume(side);
    }
  }

  void kill(int side) override {
    fabric_.kill(side);
    // The dead side still has to be destroyed, and would wait for its work to be flushed.
    fabric_.remove(side);
    fabric_.resume(side);
  }

  void check() override {
    if (card_checks_keys_) {
      fabric_.take(model::Rule::remote_access);
    }
    for (const model::Violation& violation : fabric_.finish()) {
      ADD_FAILURE() << violation;
    }
    const model::Counters counters = fabric_.counters();
    EXPECT_EQ(counters.rnr_events, 0U);
    EXPECT_GT(counters.sends, 0U);
    EXPECT_EQ(counters.cm_connections > 0, rdmacm_);
  }

 private:
  model::Fabric fabric_;
  bool card_checks_keys_;
  bool rdmacm_;
};

Target modelled(const char* name, const model::Profile& profile, const Settings& settings = {}) {
  const bool rdmacm = profile.kind == model::Kind::iwarp || settings == Settings{{"RDMACM", "on"}};
  const auto make_devices = [=](const Setup& setup, int sides) {
    model::Profile device = profile;
    device.memlock = setup.memlock != 0 ? setup.memlock : device.memlock;
    device.max_msg_sz = setup.max_message != 0 ? setup.max_message : device.max_msg_sz;
    return std::make_unique<ModelDevices>(device, sides, setup, rdmacm);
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
