// Runs a collective through the public API, and checks it against a plain reference.
#pragma once

#include "adverb/group.hpp"
#include "tests/gpudirect/gpu_suite.hpp"

namespace adverb::conformance {

/// Runs the script on two or three sides, which are the ranks of a group.
void run_group(int size, const std::function<void(Side&, const Group&)>& script);

/// Elements that are aligned, between canaries.
class Array {
 public:
  /// In the memory of the case, or on the heap.
  explicit Array(std::size_t size, bool on_host = false);

  [[nodiscard]] View view() const { return view_; }
  [[nodiscard]] MutableElements as(Type type) const;
  /// It holds these bytes, and the canaries are whole.
  [[nodiscard]] testing::AssertionResult holds(const Bytes& wanted) const;

 private:
  Block block_;
  View view_;
};

struct Trial {
  std::uint32_t operation = ADV_ALLREDUCE;
  std::size_t count = 0;  ///< Of the buffer, or of a block.
  std::uint32_t type = ADV_FLOAT64;
  std::uint32_t reduction = ADV_SUM;
  bool uneven = false;  ///< One block is empty, and the others differ.
  bool in_place = false;
  int host_rank = -1;  ///< Its buffers are on the heap.
};

/// One rank's buffers for a trial. Their numbers are small, so that no order of sums rounds.
class Collective {
 public:
  Collective(const Group& group, const Trial& trial);

  [[nodiscard]] View input() const { return input_; }
  [[nodiscard]] Request post(const Options& options = {}) const;
  /// Waits, and checks the output and that the input has stayed.
  void check(Request request) const;

 private:
  void expect_blocks();
  [[nodiscard]] std::uint64_t count_of(int from, int to) const;
  /// Of the input of a rank; or with the group's size, of all inputs combined.
  [[nodiscard]] Bytes elements(int rank, std::uint64_t first, std::uint64_t count) const;

  const Group& group_;
  Trial trial_;
  int root_;
  std::vector<Bytes> periods_;
  std::vector<std::uint64_t> counts_;
  std::vector<std::uint64_t> output_counts_;
  Bytes given_;
  Bytes wanted_;
  std::vector<Array> arrays_;
  std::vector<Bytes> final_;  // What each array must hold afterwards.
  View input_;
  View output_;
};

inline void try_out(const Group& group, const Trial& trial) {
  const Collective collective(group, trial);
  collective.check(collective.post());
}

/// Over 1 MiB of float64, which goes in several pieces at once.
inline constexpr std::size_t kPipelined = 140'001;

}  // namespace adverb::conformance
