#include "collective/packed_counts.hpp"

#include <algorithm>
#include <iterator>

namespace adverb::collective {

PackedCounts::Entry::Entry(std::uint64_t name, std::uint64_t count) noexcept
    : count_(static_cast<std::uint8_t>(count)) {
  for (std::uint8_t& byte : name_) {
    byte = static_cast<std::uint8_t>(name);
    name >>= 8;
  }
}

std::uint64_t PackedCounts::Entry::name() const noexcept {
  std::uint64_t name = 0;
  for (std::size_t index = 0; index < name_.size(); ++index) {
    name |= std::uint64_t{name_[index]} << (8 * index);
  }
  return name;
}

void PackedCounts::add(std::vector<Entry> entries) {
  entries.shrink_to_fit();
  runs_.push_back(std::move(entries));
  while (runs_.size() > 1 && runs_[runs_.size() - 2].size() <= 2 * runs_.back().size()) {
    std::vector<Entry>& older = runs_[runs_.size() - 2];
    std::vector<Entry> merged;
    merged.reserve(older.size() + runs_.back().size());
    // For a name that is in both, this takes the entry of the first run, which is the newer.
    std::ranges::set_union(runs_.back(), older, std::back_inserter(merged), {}, &Entry::name,
                           &Entry::name);
    older.swap(merged);
    runs_.pop_back();
  }
}

std::uint64_t PackedCounts::find(std::uint64_t name) const noexcept {
  std::uint64_t count = 0;
  for (const std::vector<Entry>& run : runs_) {
    const auto entry = std::ranges::lower_bound(run, name, {}, &Entry::name);
    if (entry != run.end() && entry->name() == name) {
      count = std::max(count, entry->count());
    }
  }
  return count;
}

}  // namespace adverb::collective
