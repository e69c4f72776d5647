// Each case takes about a second. If its cost for each item grew with the number of items, it would
// take many times the test's time-out.
#include <gtest/gtest.h>

#include <adverb/adverb.hpp>
#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

namespace {

using adverb::ByteStream;
using adverb::Options;
using adverb::Request;
using adverb::Result;
using adverb::Tag;

constexpr std::uint32_t kItems = 400'000;

class Growth : public testing::Test {
 protected:
  struct Pair {
    adverb::Endpoint out;
    adverb::Endpoint in;
  };

  Pair connect() {
    const adverb::Listener listener = receiver_.listen("127.0.0.1:0");
    adverb::Endpoint out = sender_.connect(listener.address()).wait();
    return {std::move(out), listener.accept().wait()};
  }

  Result finish(Request request) {
    while (request.pending() && !request.test()) {
      sender_.progress();
      receiver_.progress();
    }
    return request.wait();
  }

  /// Leaves kItems empty messages unmatched, whose tags are `first`, `first + step` and so on.
  void hold(const Pair& pair, Tag first, Tag step, const Options& options = {}) {
    for (Tag item = 0; item < kItems; ++item) {
      pair.out.send(first + (item * step), {}, options).detach();
    }
    finish(pair.out.flush());
  }

  adverb::Engine sender_;
  adverb::Engine receiver_{adverb::Config{{"unmatched_per_peer", "1G"}, {"unmatched_total", "1G"}}};
  Pair pair_ = connect();
  std::array<std::uint32_t, 1> word_{};
};

TEST_F(Growth, OfStreamsThatAreUsedAndDestroyed) {
  std::vector<std::pair<ByteStream, ByteStream>> streams;
  streams.reserve(kItems);
  for (std::uint32_t number = 0; number < kItems; ++number) {
    streams.emplace_back(ByteStream(pair_.out, number), ByteStream(pair_.in, number));
  }
  for (std::uint32_t number = 0; number < kItems; ++number) {
    const auto [writer, reader] = std::move(streams[number]);
    finish(writer.write(std::span(&number, 1)));
    finish(reader.read(word_));
    ASSERT_EQ(word_[0], number);
  }
}

TEST_F(Growth, OfTwoStreamsThatAreReadOneAfterTheOther) {
  const std::array writers{ByteStream(pair_.out, 0), ByteStream(pair_.out, 1)};
  for (std::uint32_t item = 0; item < 2 * kItems; ++item) {
    finish(writers.at(item % 2).write(std::span(&item, 1)));
  }
  for (const std::uint32_t number : {0, 1}) {
    const ByteStream reader(pair_.in, number);
    for (std::uint32_t item = number; item < 2 * kItems; item += 2) {
      finish(reader.read(word_));
      ASSERT_EQ(word_[0], item);
    }
  }
}

TEST_F(Growth, OfCancelledWritesToAStream) {
  const ByteStream stream(pair_.out);
  std::vector<Request> writes(kItems);
  std::ranges::generate(writes, [&] { return stream.write(word_, {.more = true}); });
  std::ranges::for_each(writes, &Request::cancel);
  for (Request& write : writes) {
    ASSERT_EQ(write.try_wait().status, adverb::Errc::cancelled);
  }
}

TEST_F(Growth, OfOneChannelBehindAnother) {
  hold(pair_, 0, 1, {.channel = 1});
  hold(pair_, 0, 1, {.channel = 2});
  for (Tag tag = 0; tag < kItems; ++tag) {
    ASSERT_EQ(finish(pair_.in.recv(0, {}, {.channel = 2, .ignore = adverb::kAnyTag})).tag, tag);
  }
}

TEST_F(Growth, OfMaskedReceivesInAnyOrder) {
  hold(pair_, 0x33, 0x100);
  std::vector<Tag> order(kItems);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::minstd_rand(1));
  for (const Tag item : order) {
    const Options mask{.ignore = 0xffU >> item % 3};
    const Tag tag = item << 8;
    Request request =
        item % 2 == 0 ? pair_.in.recv(tag, {}, mask) : receiver_.recv_any(tag, {}, mask);
    ASSERT_EQ(finish(std::move(request)).tag, tag + 0x33);
  }
}

TEST_F(Growth, OfUndoneReceivesAheadOfLaterMessages) {
  hold(pair_, 0, 1);
  hold(pair_, kItems, 1);
  std::vector<Request> receives(kItems);
  std::ranges::generate(receives, [&] {
    return pair_.in.recv(0, {}, {.ignore = adverb::kAnyTag, .undoable = true});
  });
  std::ranges::for_each(receives, &Request::undo);
  for (Tag tag = 0; tag < kItems; ++tag) {
    ASSERT_EQ(finish(pair_.in.recv(0, {}, {.ignore = adverb::kAnyTag})).tag, tag);
  }
}

TEST_F(Growth, OfOneTagBehindAnotherTagAndAnotherPeer) {
  const Pair other = connect();
  hold(other, 1, 0);
  hold(pair_, 2, 0);
  hold(pair_, 1, 0);
  for (std::uint32_t item = 0; item < kItems; ++item) {
    ASSERT_EQ(finish(pair_.in.recv(1, {})).source(), pair_.in);
  }
}

}  // namespace
