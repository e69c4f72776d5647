// Whichever allocation fails, on whichever thread, a program gets an error or the right result.
// By default the test fails one allocation in kUsualStride. EXHAUSTION_STRIDE=1 fails each, and
// EXHAUSTION_FIRST names the first.
#include <gtest/gtest.h>
#include <malloc.h>
#include <netdb.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <map>
#include <string>

#include "tests/exhaustion/allocator.hpp"
#include "tests/exhaustion/program.hpp"
#include "tests/model/model.hpp"

namespace adverb::exhaustion {
namespace {

constexpr std::int64_t kUsualStride = 11;
constexpr std::int64_t kForGood = std::int64_t{1} << 40;
// Many of the runs sleep through a time-out.
constexpr std::size_t kAtOnce = 8;
constexpr unsigned kSecondsForOne = 90;

std::int64_t number_from(const char* variable, std::int64_t otherwise) {
  const char* const text = std::getenv(variable);
  return text != nullptr ? std::stoll(text) : otherwise;
}

model::Fabric* fabric = nullptr;

class Exhaustion : public testing::TestWithParam<std::string> {
 protected:
  /// Runs the program in a child, which stores how many allocations it has asked for.
  pid_t start(std::int64_t granted, std::int64_t refused) {
    const pid_t child = fork();
    if (child != 0) {
      return child;
    }
    alarm(kSecondsForOne);
    mallopt(M_PERTURB, 0x5a);
    const bool fails_over = GetParam() == "failover";
    if (fails_over || GetParam() == "verbs") {
      fabric = new model::Fabric(model::infiniband(), 2);
    }
    const auto cut = [] { fabric->set_port_active(0, 1, false); };
    fail_allocations(granted, refused);
    const Verdict verdict =
        run_program(fails_over ? "verbs" : GetParam().c_str(), fails_over ? +cut : nullptr);
    *asked_ = allocations();
    _exit(static_cast<int>(verdict));
  }

  void sweep(std::int64_t refused) {
    // The C library crashes if memory runs out while it first reads its name service's settings.
    ASSERT_NE(gethostbyname("localhost"), nullptr);
    int status = 0;
    waitpid(start(0, 0), &status, 0);
    ASSERT_EQ(status, 0) << "the program fails with all the memory that it wants";
    const std::int64_t total = *asked_;
    const std::int64_t stride = number_from("EXHAUSTION_STRIDE", kUsualStride);
    std::map<pid_t, std::int64_t> running;
    std::int64_t errors = 0;
    for (std::int64_t next = number_from("EXHAUSTION_FIRST", 0);
         next < total || !running.empty();) {
      if (next < total && running.size() < kAtOnce) {
        running[start(next, refused)] = next;
        next += stride;
        continue;
      }
      const auto ended = running.extract(wait(&status));
      const bool got_error = status == W_EXITCODE(static_cast<int>(Verdict::kGotAnError), 0);
      errors += got_error ? 1 : 0;
      EXPECT_TRUE(status == 0 || got_error)
          << "EXHAUSTION_FIRST=" << ended.mapped() << ": signal " << WTERMSIG(status)
          << ", verdict " << WEXITSTATUS(status);
    }
    EXPECT_GT(errors, 0) << "no allocation has failed";
  }

 private:
  std::int64_t* asked_ = static_cast<std::int64_t*>(mmap(
      nullptr, sizeof(std::int64_t), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
};
INSTANTIATE_TEST_SUITE_P(, Exhaustion, testing::Values("shm", "tcp", "verbs", "failover"),
                         [](const auto& test) { return test.param; });

TEST_P(Exhaustion, OneAllocationFails) { sweep(1); }

TEST_P(Exhaustion, MemoryRunsOutForAMoment) { sweep(10); }

TEST_P(Exhaustion, MemoryRunsOutForGood) { sweep(kForGood); }

}  // namespace
}  // namespace adverb::exhaustion
