#pragma once

#include <cstdint>
#include <unordered_map>

namespace adverb::collective {

/// A map by groups' ids that keeps the latest `kKept` entries, and at most twice as many.
template <class Value, std::size_t kKept>
class Recent {
 public:
  /// Null if there is none.
  [[nodiscard]] Value* find(std::uint64_t id) noexcept {
    for (auto* const entries : {&newer_, &older_}) {
      if (const auto found = entries->find(id); found != entries->end()) {
        return &found->second;
      }
    }
    return nullptr;
  }

  /// Makes the entry if there is none.
  Value& operator[](std::uint64_t id) {
    if (Value* const known = find(id)) {
      return *known;
    }
    if (newer_.size() == kKept) {
      older_.swap(newer_);
      newer_.clear();
    }
    return newer_[id];
  }

  void erase(std::uint64_t id) noexcept {
    newer_.erase(id);
    older_.erase(id);
  }

 private:
  std::unordered_map<std::uint64_t, Value> newer_;
  std::unordered_map<std::uint64_t, Value> older_;
};

}  // namespace adverb::collective
