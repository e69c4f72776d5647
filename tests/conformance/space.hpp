#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace adverb::conformance {

using Bytes = std::vector<std::uint8_t>;
using View = std::span<std::uint8_t>;
using ConstView = std::span<const std::uint8_t>;

/// Memory of any kind, with what frees it.
struct Block {
  View view;
  std::shared_ptr<void> owner;
};

/// Memory that the processor may not touch. While one exists, the helpers' buffers come from it.
class Space {
 public:
  Space() { current_ = this; }
  Space(const Space&) = delete;
  Space& operator=(const Space&) = delete;
  virtual ~Space() { current_ = nullptr; }

  [[nodiscard]] static Space* current() { return current_; }

  [[nodiscard]] virtual Block allocate(std::size_t size) = 0;
  [[nodiscard]] virtual bool holds(const void* data) = 0;
  /// These two have ended when they return.
  virtual void store(View to, ConstView from) = 0;
  [[nodiscard]] virtual Bytes load(ConstView from) = 0;

 private:
  static inline Space* current_ = nullptr;
};

}  // namespace adverb::conformance
