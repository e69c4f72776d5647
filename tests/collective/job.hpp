// Runs a script as every rank of a group.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include "adverb/adverb.hpp"

namespace adverb::test {

/// A key-value store in memory that forked processes share. It does not use the library.
class Board {
 public:
  Board();
  Board(const Board&) = delete;
  Board& operator=(const Board&) = delete;
  ~Board();

  void set(const std::string& key, const std::string& value = "");
  [[nodiscard]] bool has(const std::string& key) const;
  /// Waits for the key, and for no more than two minutes.
  std::string get(const std::string& key) const;  // NOLINT(modernize-use-nodiscard)

 private:
  struct Shared;
  Shared* shared_;
};

struct Rank {
  /// Makes progress until `key` is on the board.
  void serve_until(const std::string& key) const;

  int me;
  int size;
  Board& board;
  Engine engine;
  Group group;
};

struct Job {
  int size = 2;
  bool threads = false;  ///< Otherwise the ranks are processes.
  Mode mode = Mode::kPolled;
  Timeout timeout = std::chrono::minutes(4);
  int victim = -1;  ///< This rank is expected to be killed.
  std::function<void(Config&, int rank)> configure = {};
  /// In place of meeting on the board.
  std::function<Group(const Engine&, int rank)> join = {};
};

/// The transport that this program was asked to test.
[[nodiscard]] std::string transport();

void run(const Job& job, const std::function<void(Rank&)>& script);

/// The request fails with this code, and its message has all of `words`.
[[nodiscard]] testing::AssertionResult fails(Request request, Errc code,
                                             const std::vector<std::string>& words = {});

}  // namespace adverb::test
