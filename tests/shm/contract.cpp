#include "tests/link/suite.hpp"
#include "tests/shm/factory.hpp"

namespace adverb::link::test {

INSTANTIATE_TEST_SUITE_P(Shm, LinkContract,
                         testing::Values(Variant{"Direct", [] { return shm::test::factory(); }},
                                         Variant{"ThroughTheRing",
                                                 [] { return shm::test::factory(false, false); }}),
                         testing::PrintToStringParamName());

}  // namespace adverb::link::test
