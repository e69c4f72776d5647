#pragma once

#include <gtest/gtest.h>

#include "tests/conformance/target.hpp"
#include "tests/model/model.hpp"

namespace adverb::conformance {

class ModelDevices : public Devices {
 public:
  ModelDevices(std::vector<model::Profile> devices, const Setup& setup, bool rdmacm)
      : fabric_(std::move(devices)), card_checks_keys_(setup.card_checks_keys), rdmacm_(rdmacm) {}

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

 protected:
  model::Fabric fabric_;

 private:
  bool card_checks_keys_;
  bool rdmacm_;
};

}  // namespace adverb::conformance
