#include "tests/conformance/target.hpp"

namespace adverb::conformance {

std::vector<Target> targets() {
  const auto soft_roce = [](const char* name, Place place, const char* rdmacm) {
    return Target{name, "verbs", place, {{"DEVICE", "rxe0"}, {"RDMACM", rdmacm}}, true, true};
  };
  return {
      {.name = "tcp", .transport = "tcp"},
      {.name = "shm", .transport = "shm"},
      {.name = "shm_ring",
       .transport = "shm",
       .settings = {{"CROSS_MEMORY", "off"}},
       .zero_copy = false},
      soft_roce("rxe", Place::kLab, "off"),
      soft_roce("rxe_rdmacm", Place::kLab, "on"),
      soft_roce("two_guests", Place::kTwoGuests, "off"),
  };
}

}  // namespace adverb::conformance
