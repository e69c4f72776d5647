#include "tests/conformance/target.hpp"

namespace adverb::conformance {

std::vector<Target> targets() {
  const auto soft_roce = [](const char* name, Place place, const char* rdmacm) {
    return Target{name, "verbs", place, {{"DEVICE", "rxe0"}, {"RDMACM", rdmacm}}, true, true};
  };
  Target two_guests = soft_roce("two_guests", Place::kTwoGuests, "off");
  // Some cases run as nobody, who cannot read the secret file that the guests share.
  two_guests.settings.emplace_back("SECRET", "the conformance suite's");
  return {
      {.name = "tcp", .transport = "tcp"},
      {.name = "shm", .transport = "shm"},
      {.name = "shm_ring",
       .transport = "shm",
       .settings = {{"CROSS_MEMORY", "off"}},
       .zero_copy = false},
      soft_roce("rxe", Place::kLab, "off"),
      soft_roce("rxe_rdmacm", Place::kLab, "on"),
      two_guests,
  };
}

}  // namespace adverb::conformance
