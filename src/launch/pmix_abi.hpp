#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

// What this needs of the interface of libpmix.so.2, which is the same in all its versions.
namespace adverb::launch::pmix {

using Status = int;
inline constexpr Status kSuccess = 0;
inline constexpr Status kTimedOut = -24;
inline constexpr Status kDoneAtOnce = -157;

inline constexpr std::uint32_t kEveryRank = UINT32_MAX - 1;
inline constexpr std::uint8_t kGlobalScope = 3;

inline constexpr std::uint16_t kBool = 1;
inline constexpr std::uint16_t kString = 3;
inline constexpr std::uint16_t kInt = 6;
inline constexpr std::uint16_t kUint32 = 14;

inline constexpr const char* kJobSize = "pmix.job.size";
inline constexpr const char* kCollect = "pmix.collect";
inline constexpr const char* kTimeout = "pmix.timeout";

struct Process {
  std::array<char, 256> job{};
  std::uint32_t rank = 0;
};

struct Value {
  std::uint16_t type = 0;
  union {
    std::array<void*, 3> largest{};
    bool flag;
    int integer;
    std::uint32_t uint32;
    char* string;
  };
};

struct Info {
  std::array<char, 512> key{};
  std::uint32_t flags = 0;
  Value value;
};

struct Functions {
  Status (*init)(Process*, Info*, std::size_t);
  Status (*finalize)(const Info*, std::size_t);
  Status (*put)(std::uint8_t, const char*, Value*);
  Status (*commit)();
  Status (*fence_nb)(const Process*, std::size_t, const Info*, std::size_t, void (*)(Status, void*),
                     void*);
  /// The caller frees the value and its string.
  Status (*get)(const Process*, const char*, const Info*, std::size_t, Value**);
  const char* (*error_string)(Status);
};

}  // namespace adverb::launch::pmix
