#pragma once

#include <initializer_list>

#include "tests/collective/job.hpp"
#include "tests/collective/trial.hpp"

namespace adverb::test {

/// Posts every kind of collective at once for each count, and checks them all.
inline void check_every_collective(const Group& group,
                                   std::initializer_list<std::uint64_t> counts) {
  for (const std::uint64_t count : counts) {
    std::vector<Trial::Buffers> buffers;
    std::vector<Request> requests;
    for (const Trial& trial : Trial::all(group.size(), count)) {
      requests.push_back(group.run(buffers.emplace_back(trial, group.rank()).call));
    }
    for (std::size_t index = requests.size(); index-- > 0;) {
      requests[index].wait();
      EXPECT_TRUE(buffers[index].check());
    }
  }
}

/// The group has connections, and all use this transport.
inline void expect_transport(const Group& group, const std::string& name) {
  int connected = 0;
  for (int rank = 0; rank < group.size(); ++rank) {
    if (const EndpointRef endpoint = group.endpoint(rank)) {
      EXPECT_EQ(endpoint.path().transport, name);
      ++connected;
    }
  }
  EXPECT_EQ(connected > 0, group.size() > 1);
}

/// The protocol that the pieces of a long allreduce take between the two ranks of a new group.
inline void expect_allreduce_by(const Group& group, const std::string& protocol) {
  std::vector<float> values(1 << 20, 1);
  group.allreduce(values, Reduction::sum).wait();
  EXPECT_EQ(values.back(), 2);
  EXPECT_EQ(group.endpoint(1 - group.rank()).counters().at("received_bytes." + protocol),
            values.size() * sizeof(float));
}

}  // namespace adverb::test
