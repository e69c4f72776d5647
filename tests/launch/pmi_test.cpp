// Against a script of a server's answers, for what a real one does not show.

#include "launch/pmi.hpp"

#include <gtest/gtest.h>
#include <sys/socket.h>

#include <array>

#include "launch/channel.hpp"

namespace adverb::launch {
namespace {

class PmiScript : public testing::Test {
 protected:
  PmiScript() {
    std::array<int, 2> ends{};
    const auto own = os::Descriptor::open("socketpair", [&] {
      return socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0 ? ends[0] : -1;
    });
    server_ = std::make_unique<Channel>(os::Descriptor::try_open([&] { return ends[1]; }), "");
    client_ = open_pmi({.rank = 0, .size = 2, .descriptor = own.get()});
  }

  std::vector<std::string> gather(const std::string& value, const std::string& answers) {
    server_->send(
        "cmd=response_to_init rc=0\ncmd=maxes keylen_max=64 vallen_max=17\n"
        "cmd=my_kvsname kvsname=s\n" +
            answers,
        os::kNever);
    return client_->gather("k", value, os::deadline_after(std::chrono::seconds(60)));
  }

  std::string failure(const std::string& answers) {
    try {
      return gather("a", answers).back();
    } catch (const os::Error& error) {
      return error.message();
    }
  }

  std::unique_ptr<Channel> server_;
  std::unique_ptr<Exchange> client_;
};

TEST_F(PmiScript, LongValuesGoInPieces) {
  EXPECT_EQ(gather("0123=56789",
                   "cmd=put_result rc=0\ncmd=put_result rc=0\ncmd=barrier_out\n"
                   "cmd=get_result rc=0 value=m616\ncmd=get_result rc=0 msg=ok value=l263\n"),
            (std::vector<std::string>{"0123=56789", "abc"}));
  for (const char* line :
       {"cmd=init pmi_version=1 pmi_subversion=1", "cmd=get_maxes", "cmd=get_my_kvsname",
        "cmd=put kvsname=s key=k-0-0 value=m303132333d35363",
        "cmd=put kvsname=s key=k-0-1 value=l73839", "cmd=barrier_in", "cmd=get kvsname=s key=k-1-0",
        "cmd=get kvsname=s key=k-1-1"}) {
    EXPECT_EQ(server_->receive_line(os::Clock::now()), line);
  }
}

TEST_F(PmiScript, RefusalIsQuoted) {
  EXPECT_EQ(
      failure("cmd=put_result rc=-1 msg=full\n"),
      "the launcher's PMI server: it has answered put with \"cmd=put_result rc=-1 msg=full\".");
}

TEST_F(PmiScript, DamagedValueIsAnError) {
  EXPECT_EQ(failure("cmd=put_result rc=0\ncmd=barrier_out\ncmd=get_result rc=0 value=l6\n"),
            "the launcher's PMI server: its value for k-1 is damaged.");
}

TEST_F(PmiScript, ClosedServerRaisesNoSignal) {
  server_.reset();
  EXPECT_THROW(std::ignore = client_->gather("k", "a", os::kNever), os::Error);
  client_->finalize();
}

}  // namespace
}  // namespace adverb::launch
