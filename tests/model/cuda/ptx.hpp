// An interpreter of the PTX that Adverb's kernels use. It refuses any other.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace adverb::model::cuda::ptx {

/// Every operand is a slot of 64 bits: a register, a parameter or a constant. These come first.
enum Slot : uint32_t { kAlways, kThread, kThreads, kBlock, kBlocks, kFirstParameter };

struct Operation {
  enum class Kind { compute, load, store, branch, stop };

  Kind kind;
  size_t operands;
  size_t bytes = 0;  ///< Of a load or a store.
  uint64_t (*compute)(uint64_t, uint64_t, uint64_t) = nullptr;
};

/// By its whole name, such as "add.rn.f32". Null if it is unknown.
const Operation* find_operation(std::string_view name);

struct Instruction {
  Operation operation;
  uint32_t guard = kAlways;
  uint64_t wanted = 1;  ///< Of the guard.
  // The operands, as they are written. A branch has the index of its target.
  uint32_t first = 0;
  uint32_t second = 0;
  uint32_t third = 0;
  uint32_t fourth = 0;
};

struct Kernel {
  std::vector<size_t> parameter_sizes;
  std::vector<uint64_t> slots;  ///< As a thread finds them. Registers hold rubbish.
  std::vector<Instruction> code;
};

struct Module {
  int version = 0;  ///< 77 for 7.7.
  int target = 0;   ///< 52 for sm_52.
  std::map<std::string, Kernel, std::less<>> kernels;
};

/// Throws std::invalid_argument, with what it cannot take. Types are left for ptxas to check.
Module parse(std::string_view text);

/// The memory that one instruction is using.
struct Window {
  uint64_t base = 0;
  std::span<std::byte> bytes;
  // The addresses that it has touched.
  uint64_t lowest = UINT64_MAX;
  uint64_t end = 0;
};

class Memory {
 public:
  /// What holds `address`. Throws std::invalid_argument if the kernel may not use it so.
  virtual Window open(uint64_t address, bool writes) = 0;
  virtual void close(const Window& window, bool writes) = 0;

 protected:
  ~Memory() = default;
};

/// Runs one thread after another. Throws std::invalid_argument for a bad access.
void run(const Kernel& kernel, std::span<const uint64_t> arguments, uint32_t blocks,
         uint32_t threads, Memory& memory);

}  // namespace adverb::model::cuda::ptx
