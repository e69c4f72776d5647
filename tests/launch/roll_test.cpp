#include "launch/roll.hpp"

#include <gtest/gtest.h>

namespace adverb::launch {
namespace {

const Hello kSecond{.rank = 1,
                    .size = 2,
                    .patience = std::chrono::seconds(3),
                    .address = "b",
                    .ids = {{"JOB_ID", "a b,=c"}, {"RUN", ""}}};

adv_status status_of_verdict(const std::string& text) {
  try {
    EXPECT_EQ(read_verdict(text, kSecond), (std::vector<std::string>{"a", "b"}));
    return ADV_OK;
  } catch (const os::Error& error) {
    return error.code();
  }
}

std::string missing_of(std::uint32_t size, const std::vector<std::uint32_t>& present) {
  Roll roll(size);
  for (const std::uint32_t rank : present) {
    roll.enter({.rank = rank, .size = size, .address = "a"});
  }
  EXPECT_FALSE(roll.complete());
  const std::string message = roll.stalled().message();
  return message.substr(0, message.find(" not come"));
}

TEST(Roll, HelloIsReadAsWritten) {
  const Hello read = read_hello(write_hello(kSecond)).value_or(Hello());
  EXPECT_EQ(std::tuple(read.rank, read.size, read.patience, read.address, read.ids),
            std::tuple(1U, 2U, kSecond.patience, "b", kSecond.ids));
  const Hello patient{.size = 1, .patience = os::Duration(-7), .address = "a"};
  EXPECT_LT(read_hello(write_hello(patient)).value_or(Hello()).patience.count(), 0);
}

TEST(Roll, MalformedGreetingIsIgnored) {
  for (const char* text : {"", "adverb-join 1 A=61,", "adverb-join 2 A,", "adverb-join 2 A=6,"}) {
    EXPECT_FALSE(read_greeting(text)) << text;
  }
  EXPECT_EQ(read_greeting("adverb-join 2 A=61,"), (JobIds{{"A", "a"}}));
}

TEST(Roll, MalformedHelloIsIgnored) {
  for (const char* rest : {"", " 1 2 0", " 2 2 0 a", " -1 2 0 a", " 1 4294967298 0 a", " 1 2 x a",
                           " 1 2 9223372036854775808 a", " 1 2 0 a b", " 1 2 0 a\n"}) {
    EXPECT_FALSE(read_hello(write_greeting(kSecond.ids) + rest)) << rest;
  }
  EXPECT_TRUE(read_hello(write_greeting(kSecond.ids) + " 1 2 0 a"));
}

TEST(Roll, VerdictMustFitTheRank) {
  EXPECT_EQ(status_of_verdict(write_verdict(std::vector<std::string>{"a", "b"})), ADV_OK);
  for (const char* bad : {"", "all", "all a", "all a b c", "all b a", "all  b", "some a b"}) {
    EXPECT_EQ(status_of_verdict(bad), ADV_ERR_PROTOCOL) << bad;
  }
  for (const adv_status code : {ADV_ERR_STALLED, ADV_ERR_MISMATCH, ADV_ERR_PEER_LOST}) {
    EXPECT_EQ(status_of_verdict(write_verdict(os::Error(code, "why"))), code);
  }
}

TEST(Roll, NamesTheMissingInRuns) {
  EXPECT_EQ(missing_of(2, {0}), "rank 1 of 2 has");
  EXPECT_EQ(missing_of(9, {0, 2, 6, 8}), "ranks 1, 3-5, 7 of 9 have");
  std::vector<std::uint32_t> even;
  for (std::uint32_t rank = 0; rank < 100; rank += 2) {
    even.push_back(rank);
  }
  EXPECT_TRUE(missing_of(100, even).ends_with(" 29, 31 and 34 more of 100 have"));
}

}  // namespace
}  // namespace adverb::launch
