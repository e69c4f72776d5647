// The parts of `adverb coll` that need no ranks.
#include <gtest/gtest.h>

#include <algorithm>

#include "perf/coll/plan.hpp"
#include "perf/coll/reference.hpp"

namespace adverb::perf::coll {
namespace {

using Counts = std::vector<std::uint64_t>;

Plan plan_of(std::vector<const char*> words) { return read_plan(read_line(words)); }

std::string refusal_of(const std::vector<const char*>& words) {
  try {
    (void)plan_of(words);
  } catch (const UsageError& error) {
    return error.what();
  }
  return "accepted";
}

TEST(CollPlan, TakesTheSpellingsOfNcclTestsAndMpi) {
  for (const auto& [word, name] : {std::pair{"all_reduce_perf", "allreduce"},
                                   {"MPI_Bcast", "broadcast"},
                                   {"alltoall", "all_to_all"},
                                   {"ncclAllGather", "allgather"},
                                   {"reduce-scatter", "reduce_scatter"},
                                   {"MPI_Reduce_scatter_block", "reduce_scatter"}}) {
    EXPECT_EQ(plan_of({word}).work.operation.name, name);
  }
  const Work work = plan_of({"reduce", "--datatype", "half", "-o", "MPI_PROD", "-r3"}).work;
  EXPECT_EQ(work.type.code, ADV_FLOAT16);
  EXPECT_EQ(work.reduction.code, ADV_PRODUCT);
  EXPECT_EQ(work.root, 3U);
}

TEST(CollPlan, SizeIsThatOfTheLargerBufferInWholeElements) {
  EXPECT_EQ(plan_of({"allreduce", "-s", "1k"}).counts(3), Counts{256});
  EXPECT_EQ(plan_of({"allgather", "-s", "1k"}).counts(3), Counts{85});
  EXPECT_EQ(plan_of({"allgather", "-s", "0"}).counts(3), Counts{0});
  EXPECT_EQ(plan_of({"scatter", "-b", "2", "-e", "64"}).counts(3), (Counts{1, 2, 5}));
  EXPECT_EQ(plan_of({"reduce", "-b0", "-e300", "-f16"}).counts(3), (Counts{0, 4, 64}));
  EXPECT_EQ(plan_of({"broadcast", "-a"}).counts(2).back(), 2U << 20);
}

TEST(CollPlan, WrongUsageIsNamed) {
  const std::vector<std::pair<std::vector<const char*>, const char*>> cases{
      {{}, "Name an OPERATION"},
      {{"perf"}, "or all_to_all"},
      {{"reduce", "gather"}, "one OPERATION"},
      {{"barrier", "-s8"}, "no data"},
      {{"gather", "-o", "max"}, "no reduction"},
      {{"allreduce", "-r1"}, "no root"},
      {{"allreduce", "-o", "bxor"}, "only integers"},
      {{"allreduce", "-d", "float"}, "--datatype float"},
      {{"allreduce", "--datatype", ""}, "float64"},
      {{"allreduce", "-s8", "-a"}, "one size"},
      {{"allreduce", "-b8", "-e4"}, "empty"},
      {{"allreduce", "-f1"}, "from 2"},
      {{"allreduce", "--ranks", "3"}, "needs --local"},
      {{"allreduce", "--local", "--cpus", "0,"}, "CPU numbers"},
      {{"allreduce", "--local", "--cpus", "0,1", "--ranks", "3"}, "each of the 3"},
      {{"reduce", "--local", "-r2"}, "no rank 2"},
      {{"scatter", "--local", "-s7"}, "least size is 8"},
      {{"scatter", "--cuda-memory", "vmm"}, "needs a GPU"}};
  for (const auto& [words, part] : cases) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, part, refusal_of(words));
  }
}

// Sums in the test's own way what the ranks were given, for more ranks than give an operand.
TEST(CollReference, AcceptsTheTrueSumAndNoneThatLacksARank) {
  constexpr std::uint32_t kRanks = 300;
  constexpr std::size_t kCount = 2500;
  const Work work = plan_of({"allreduce", "--in-place"}).work;
  std::vector<float> sum(kCount);
  std::vector<float> input(kCount);
  const Part part(work, kCount, 0, kRanks);
  for (std::uint32_t rank = 0; rank < kRanks; ++rank) {
    EXPECT_TRUE(part.verify(std::as_bytes(std::span(sum)), 7));
    Part(work, kCount, rank, kRanks).fill(std::as_writable_bytes(std::span(input)), 7);
    std::ranges::transform(sum, input, sum.begin(), std::plus());
  }
  EXPECT_EQ(part.verify(std::as_bytes(std::span(sum)), 7), std::nullopt);
  EXPECT_TRUE(part.verify(std::as_bytes(std::span(sum)), 8));
  sum.back() += 1;
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "element 2499",
                      part.verify(std::as_bytes(std::span(sum)), 7).value_or(""));
}

}  // namespace
}  // namespace adverb::perf::coll
