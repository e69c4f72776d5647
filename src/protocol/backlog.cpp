#include "protocol/backlog.hpp"

#include <algorithm>

namespace adverb::protocol {
namespace {

bool is_kept(RecordKind kind) {
  switch (kind) {
    case RecordKind::kEager:
    case RecordKind::kFirst:
    case RecordKind::kMore:
    case RecordKind::kAnnounce:
    case RecordKind::kDone:
    case RecordKind::kGoodbye:
    case RecordKind::kNotify:
    case RecordKind::kWritten:
    case RecordKind::kRevoked:
      return true;
    default:
      return false;
  }
}

RecordHead head_at(const std::byte* record) {
  RecordHead head;
  std::memcpy(&head, record, sizeof head);
  return head;
}

template <class Visit>
void for_each_kept(std::span<const std::byte> records, Visit visit) {
  while (!records.empty()) {
    const RecordHead head = head_at(records.data());
    const std::size_t size = sizeof head + head.length();
    if (is_kept(head.kind())) {
      visit(records.first(size));
    }
    records = records.subspan(size);
  }
}

}  // namespace

bool Backlog::keep(std::uint64_t number, std::span<const std::byte> records) {
  std::size_t size = 0;
  for_each_kept(records, [&](std::span<const std::byte> record) { size += record.size(); });
  if (size == 0) {
    return false;
  }
  auto* const block = new (store_.blocks.allocate(sizeof(Block) + size)) Block;
  block->number = number;
  block->size = static_cast<std::uint32_t>(size);
  std::byte* to = block->records();
  if (size == records.size()) [[likely]] {
    std::ranges::copy(records, to);
  } else {
    for_each_kept(records, [&](std::span<const std::byte> record) {
      to = std::ranges::copy(record, to).out;
    });
  }
  kept_.push_back(*block);
  const std::size_t footprint = memory::BlockCache::footprint(sizeof(Block) + size);
  bytes_ += footprint;
  store_.bytes += footprint;
  return true;
}

void Backlog::free_first(Blocks& blocks) noexcept {
  Block& block = blocks.front();
  blocks.pop_front();
  const std::size_t size = sizeof block + block.size;
  bytes_ -= memory::BlockCache::footprint(size);
  store_.bytes -= memory::BlockCache::footprint(size);
  store_.blocks.free(&block, size);
}

void Backlog::clear() noexcept {
  rewind();
  while (has_lost()) {
    free_first(lost_);
  }
}

Backlog::Record Backlog::first_lost() noexcept {
  Block& block = lost_.front();
  const std::byte* const record = block.records() + block.next_record;
  const RecordHead head = head_at(record);
  return {head, {record + sizeof head, head.length()}, block.done};
}

void Backlog::pop_lost() noexcept {
  Block& block = lost_.front();
  block.next_record += static_cast<std::uint32_t>(sizeof(RecordHead) + first_lost().body.size());
  block.done = 0;
  if (block.next_record == block.size) {
    free_first(lost_);
  }
}

}  // namespace adverb::protocol
