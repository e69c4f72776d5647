#include <fmt/core.h>

#include "perf/text.hpp"
#include "tools/mesh/attempt.hpp"
#include "tools/mesh/roles.hpp"
#include "tools/pair/wire.hpp"

namespace adverb::tools::mesh {
namespace {

// Holds any address.
constexpr std::size_t kLongestOrder = 16 << 10;
// Rank 0 waits for answers this often: to the greeting, and to three orders in the last round.
constexpr int kWaitsBeyondTheTime = 4;

}  // namespace

int obey(const Group& group, const Self& self, const Limits& limits) {
  // A rank may have no part until the end. This is for a rank 0 that is stopped.
  const auto longest_silence =
      kExaminingTime + limits.time +
      kWaitsBeyondTheTime * (limits.patience() + kTimeoutsInATrial * limits.timeout);
  const auto await = [&](Request& request) {
    try {
      return await_until(request, Clock::now() + longest_silence);
    } catch (const Error& error) {
      throw std::runtime_error(
          fmt::format("rank {} on {} has lost rank 0, so there is no report: {}", group.rank(),
                      perf::printable(self.name), error.what()));
    }
  };
  const auto answer = [&](const std::string& bytes) {
    Request sent = group.send(0, kAnswerTag, bytes);
    await(sent);
  };
  std::string inbox(kLongestOrder, '\0');
  Request next = group.recv(0, kOrderTag, inbox);
  answer(pack({std::string(kMeshGreeting), self.name, self.identity}));
  Outcome listened;
  while (true) {
    const Instruction told = Instruction::from(inbox.substr(0, await(next).size));
    if (told.order == Order::kEnd) {
      (void)group.send(0, kAnswerTag, std::string_view()).try_wait(limits.timeout);
      return told.text == "0" ? 0 : 1;
    }
    next = group.recv(0, kOrderTag, inbox);
    if (told.order == Order::kExamine) {
      const auto [summary, report] = self.examine();
      answer(pack({encode(summary), encode(report)}));
    } else if (told.order == Order::kListen) {
      Attempt attempt(told.port, limits.timeout);
      attempt.listen();
      answer(attempt.outcome().bytes());
      attempt.accept([&] { return next.test(); });
      listened = attempt.outcome();
    } else if (told.order == Order::kDial) {
      Attempt attempt(told.port, limits.timeout);
      attempt.dial(told.text);
      answer(attempt.outcome().bytes());
    } else {
      answer(listened.bytes());
    }
  }
}

}  // namespace adverb::tools::mesh
