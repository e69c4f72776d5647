// The kernel's own PTX, as the model interprets it.
#include <sys/wait.h>
#include <unistd.h>

#include "tests/gpudirect/accelerator_rig.hpp"
#include "tests/reduction/reference.hpp"

namespace adverb::gpudirect {
namespace {

using reference::Bytes;
using reference::Recipe;

void put(const Program& program, std::byte* to, const Bytes& bytes) {
  program.gpu->copy(0, to, bytes.data(), bytes.size())->wait();
}

Bytes get(const Program& program, const std::byte* from, std::size_t size) {
  Bytes bytes(size);
  program.gpu->copy(0, bytes.data(), from, size)->wait();
  return bytes;
}

memory::Combination doubling(std::byte* data, std::size_t size) {
  return {.to = data, .left = data, .right = data, .count = size};
}

TEST(Kernel, GivesTheReferenceForEveryTypeAndReduction) {
  const Program program;
  for (Recipe work : reference::recipes()) {
    const auto [left, right] = reference::operands(work.type, true);
    // The model reports any access beyond these.
    const std::array arrays{program.gpu->allocate(0, left.size()),
                            program.gpu->allocate(0, left.size()),
                            program.gpu->allocate(0, left.size())};
    put(program, arrays[0].get(), left);
    put(program, arrays[1].get(), right);
    work.left = arrays[0].get();
    work.right = arrays[1].get();
    work.to = arrays.at(counters().kernels % 3).get();
    work.count = left.size() / memory::size_of_type(work.type);
    program.gpu->combine(0, work)->wait();
    EXPECT_TRUE(reference::same(work.type, get(program, work.to, left.size()),
                                reference::combine(work, left, right)))
        << reference::name_of(work);
  }
  EXPECT_EQ(counters().kernels, reference::recipes().size());
  EXPECT_EQ(counters().modules, 1U);
}

TEST(Kernel, TouchesEachElementOnceInEveryKindOfMemory) {
  Program program({.driver_version = 11070});
  const auto check_doubling = [&](std::byte* base, std::size_t from, std::size_t size) {
    auto wanted = program.read(base + from - 1, size + 2);
    for (std::byte& each : std::span(wanted).subspan(1, size)) {
      each <<= 1;
    }
    std::thread([&] { program.gpu->combine(0, doubling(base + from, size))->wait(); }).join();
    EXPECT_TRUE(program.read(base + from - 1, size + 2) == wanted) << size;
  };
  for (const Kind kind : {Kind::kDevice, Kind::kPool, Kind::kVirtual, Kind::kManaged}) {
    std::byte* const base = program.allocate(kind);
    for (const std::size_t size : {0, 1, 255, 257, 1024, 1025, 5001}) {
      check_doubling(base, kChunk - size / 2, size);
    }
  }
  // More than the largest grid is meant for.
  check_doubling(program.allocate(Kind::kDevice), 1, kChunk + 1025);
}

TEST(Kernel, WaitsForNoStreamOfTheProgramAndItsFenceForIt) {
  Program program;
  std::byte* const data = program.allocate(Kind::kDevice);
  control().pause(nullptr);
  control().launch(nullptr, [] {});
  program.gpu->combine(0, doubling(data, 3))->wait();
  control().pause();
  const auto fence = program.gpu->combine(0, doubling(data, 3));
  EXPECT_FALSE(fence->done());
  control().resume();
  control().resume(nullptr);
  fence->wait();
  EXPECT_EQ(get(program, data, 4), (Bytes{0, 4, 8, 3}));
}

TEST(Kernel, FailuresAreToldAndTheNextCallWorks) {
  Program program;
  std::byte* const data = program.allocate(Kind::kDevice);
  const auto start = [&] { return program.gpu->combine(0, doubling(data, 2)); };
  control().fail_next("cuModuleLoadData", CUDA_ERROR_JIT_COMPILER_NOT_FOUND);
  expect_error(ADV_ERR_SYSTEM, "libnvidia-ptxjitcompiler", start);
  control().fail_next("cuModuleGetFunction", CUDA_ERROR_OUT_OF_MEMORY);
  expect_error(ADV_ERR_NO_RESOURCES, "load the reductions", start);
  control().fail_next("cuLaunchKernel", CUDA_ERROR_LAUNCH_FAILED);
  expect_error(ADV_ERR_SYSTEM, "start a reduction", start);
  control().fail_next("cuMemAlloc", CUDA_ERROR_OUT_OF_MEMORY);
  expect_error(ADV_ERR_NO_RESOURCES, "allocate", [&] { return program.gpu->allocate(0, 1); });
  start()->wait();
  EXPECT_EQ(get(program, data, 3), (Bytes{0, 2, 2}));
}

TEST(Kernel, EndsBeforeItsModuleIsUnloaded) {
  Program program;
  static_cast<void>(program.gpu->combine(0, doubling(program.allocate(Kind::kDevice), 100'000)));
  program.gpu.reset();
  EXPECT_EQ(counters().modules, 0U);
}

TEST(Kernel, AndItsMemoryOutliveAForkAndTheAccelerator) {
  Program program;
  auto data = program.gpu->allocate(0, 8);
  program.gpu->combine(0, doubling(data.get(), 8))->wait();
  const pid_t child = fork();
  if (child == 0) {
    const auto calls = counters().calls;
    data.reset();
    program.gpu.reset();
    _exit(counters().calls == calls ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  program.gpu.reset();
  EXPECT_EQ(counters().allocations, 1U);
  data.reset();
  EXPECT_EQ(counters().allocations, 0U);
}

}  // namespace
}  // namespace adverb::gpudirect
