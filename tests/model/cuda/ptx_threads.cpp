#include <algorithm>
#include <cfenv>
#include <cstring>
#include <stdexcept>

#include "tests/model/cuda/ptx.hpp"

// The loop is the GPU's own circuitry: only what it does to a program's memory is worth watching.
#define UNWATCHED __attribute__((no_sanitize("address", "thread", "undefined")))

namespace adverb::model::cuda::ptx {
namespace {

std::byte* reach(Memory& memory, Window& window, uint64_t address, size_t size, bool writes) {
  if (address % size != 0) {
    throw std::invalid_argument("a misaligned address");
  }
  if (address - window.base >= window.bytes.size()) {
    if (window.end != 0) {
      memory.close(window, writes);
    }
    window = memory.open(address, writes);
  }
  if (address - window.base + size > window.bytes.size()) {
    throw std::invalid_argument("an element that runs out of its allocation");
  }
  window.lowest = std::min(window.lowest, address);
  window.end = std::max(window.end, address + size);
  return window.bytes.data() + (address - window.base);
}

uint64_t load(Memory& memory, Window& window, uint64_t address, size_t size) {
  uint64_t value = 0;
  std::memcpy(&value, reach(memory, window, address, size, false), size);
  return value;
}

void store(Memory& memory, Window& window, uint64_t address, size_t size, uint64_t value) {
  std::memcpy(reach(memory, window, address, size, true), &value, size);
}

UNWATCHED void run_thread(const Instruction* code, uint64_t* slots, Window* windows,
                          Memory& memory) {
  for (size_t next = 0;;) {
    Window& window = windows[next];
    const Instruction& now = code[next++];
    if (slots[now.guard] != now.wanted) {
      if (slots[now.guard] > 1) {
        throw std::invalid_argument("a predicate that was never set");
      }
    } else if (now.operation.kind == Operation::Kind::compute) {
      slots[now.first] =
          now.operation.compute(slots[now.second], slots[now.third], slots[now.fourth]);
    } else if (now.operation.kind == Operation::Kind::branch) {
      next = now.first;
    } else if (now.operation.kind == Operation::Kind::load) {
      slots[now.first] = load(memory, window, slots[now.second], now.operation.bytes);
    } else if (now.operation.kind == Operation::Kind::store) {
      store(memory, window, slots[now.first], now.operation.bytes, slots[now.second]);
    } else {
      return;
    }
  }
}

}  // namespace

void run(const Kernel& kernel, std::span<const uint64_t> arguments, uint32_t blocks,
         uint32_t threads, Memory& memory) {
  std::fesetenv(FE_DFL_ENV);  // This thread has inherited the program's modes.
  std::vector<uint64_t> start = kernel.slots;
  std::ranges::copy(arguments, start.begin() + kFirstParameter);
  start[kBlocks] = blocks;
  start[kThreads] = threads;
  std::vector<uint64_t> slots;
  std::vector<Window> windows(kernel.code.size());
  for (start[kBlock] = 0; start[kBlock] < blocks; ++start[kBlock]) {
    for (start[kThread] = 0; start[kThread] < threads; ++start[kThread]) {
      slots = start;
      run_thread(kernel.code.data(), slots.data(), windows.data(), memory);
    }
  }
  for (size_t index = 0; index < windows.size(); ++index) {
    if (windows[index].end != 0) {
      memory.close(windows[index], kernel.code[index].operation.kind == Operation::Kind::store);
    }
  }
}

}  // namespace adverb::model::cuda::ptx
