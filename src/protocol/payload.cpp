#include "protocol/payload.hpp"

#include <algorithm>

namespace adverb::protocol {

void Payload::append(void* data, std::uint64_t size, std::uint64_t place) {
  if (size != 0) {
    pieces_.push_back({static_cast<std::byte*>(data), size, size_, place, nullptr, {}});
    size_ += size;
  }
}

std::span<Payload::Piece> Payload::pieces() {
  if (pieces_.empty() && size_ != 0) {
    pieces_.push_back({data_, size_, 0, 0, nullptr, {}});
  }
  return pieces_;
}

std::span<Payload::Piece> Payload::pieces_before(std::uint64_t end) {
  const auto all = pieces();
  return {all.begin(), std::ranges::lower_bound(all, end, {}, &Piece::start)};
}

Payload::Piece& Payload::piece_at(std::uint64_t offset) {
  return *std::prev(std::ranges::upper_bound(pieces(), offset, {}, &Piece::start));
}

std::span<std::byte> Payload::run_at(std::uint64_t offset) {
  if (pieces_.empty()) {
    return {data_ + offset, size_ - offset};
  }
  const Piece& piece = piece_at(offset);
  return std::span(piece.data, piece.size).subspan(offset - piece.start);
}

void Payload::gather(std::uint64_t offset, std::span<std::byte> to) {
  for (std::size_t done = 0; done < to.size();) {
    const auto run = run_at(offset + done);
    const std::size_t size = std::min(run.size(), to.size() - done);
    std::memcpy(&to[done], run.data(), size);
    done += size;
  }
}

void Payload::scatter(std::uint64_t offset, std::span<const std::byte> from) {
  while (!from.empty()) {
    const auto run = run_at(offset);
    const std::size_t size = std::min(run.size(), from.size());
    std::memcpy(run.data(), from.data(), size);
    from = from.subspan(size);
    offset += size;
  }
}

}  // namespace adverb::protocol
