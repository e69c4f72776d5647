#include "tests/collective/job.hpp"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <thread>

namespace adverb::test {

using namespace std::chrono_literals;

struct Board::Shared {
  struct Entry {
    std::atomic<bool> written;
    std::array<char, 64> key;
    std::size_t start;
  };

  [[nodiscard]] const char* find(const std::string& key) const {
    for (std::size_t index = 0; index < count; ++index) {
      if (entries.at(index).written && key == entries[index].key.data()) {
        return &text.at(entries[index].start);
      }
    }
    return nullptr;
  }

  std::atomic<std::size_t> count;
  std::atomic<std::size_t> used;
  std::array<Entry, 1024> entries;
  std::array<char, 1 << 20> text;
};

Board::Board()
    : shared_(static_cast<Shared*>(mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE,
                                        MAP_SHARED | MAP_ANONYMOUS, -1, 0))) {}

Board::~Board() { munmap(shared_, sizeof(Shared)); }

void Board::set(const std::string& key, const std::string& value) {
  Shared::Entry& entry = shared_->entries.at(shared_->count++);
  key.copy(entry.key.data(), entry.key.size() - 1);
  entry.start = shared_->used.fetch_add(value.size() + 1);
  value.copy(&shared_->text.at(entry.start), value.size());
  entry.written = true;
}

bool Board::has(const std::string& key) const { return shared_->find(key) != nullptr; }

std::string Board::get(const std::string& key) const {
  const auto deadline = std::chrono::steady_clock::now() + 2min;
  while (!has(key)) {
    if (std::chrono::steady_clock::now() > deadline) {
      throw std::runtime_error("no rank has set " + key);
    }
    std::this_thread::sleep_for(2ms);
  }
  return shared_->find(key);
}

void Rank::serve_until(const std::string& key) const {
  const auto deadline = std::chrono::steady_clock::now() + 2min;
  while (!board.has(key) && std::chrono::steady_clock::now() < deadline) {
    engine.wait(5ms);
  }
  board.get(key);
}

std::string transport() { return Config().get("TRANSPORT"); }

namespace {

void play(const Job& job, Board& board, int me, const std::function<void(Rank&)>& script) try {
  SCOPED_TRACE("rank " + std::to_string(me) + " of " + std::to_string(job.size));
  Config config;
  if (job.configure) {
    job.configure(config, me);
  }
  Rank rank{me, job.size, board, Engine(config, job.mode), {}};
  rank.group = job.join ? job.join(rank.engine, me)
                        : Group(rank.engine, board, me, job.size, {.timeout = job.timeout});
  script(rank);
} catch (const std::exception& error) {
  ADD_FAILURE() << "rank " << me << " of " << job.size << " threw: " << error.what();
}

}  // namespace

void run(const Job& job, const std::function<void(Rank&)>& script) {
  Board board;
  std::vector<std::jthread> threads;
  std::vector<pid_t> children;
  for (int me = 0; me < job.size; ++me) {
    std::fflush(nullptr);
    if (job.threads) {
      threads.emplace_back([&, me] { play(job, board, me, script); });
    } else if (const pid_t child = fork(); child != 0) {
      children.push_back(child);
    } else {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      play(job, board, me, script);
      std::fflush(nullptr);
      _exit(testing::Test::HasFailure() ? 1 : 0);
    }
  }
  for (int me = 0; me < std::ssize(children); ++me) {
    int status = 0;
    ASSERT_EQ(waitpid(children[me], &status, 0), children[me]);
    EXPECT_EQ(status, me == job.victim ? SIGKILL : 0) << "rank " << me << " of " << job.size;
  }
}

testing::AssertionResult fails(Request request, Errc code, const std::vector<std::string>& words) {
  const Result result = request.try_wait();
  const bool says_all = std::ranges::all_of(
      words, [&](const std::string& word) { return result.error.find(word) != std::string::npos; });
  return testing::AssertionResult(result.status == code && says_all)
         << adv_status_name(static_cast<adv_status>(result.status)) << ": " << result.error;
}

}  // namespace adverb::test
