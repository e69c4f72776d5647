#include "protocol/payload.hpp"

#include <algorithm>

namespace adverb::protocol {

void Payload::append(void* data, std::uint64_t size, std::uint64_t place) {
  if (size != 0) {
    pieces_.push_back({static_cast<std::byte*>(data), size, size_, place, nullptr, {}, {}});
    size_ += size;
  }
}

void Payload::keep_copy() {
  if (!copy_) {
    auto copy = std::make_unique_for_overwrite<std::byte[]>(size_);
    read(0, {copy.get(), size_});
    stager_.reset();
    pieces_.clear();
    copy_ = std::move(copy);
    data_ = copy_.get();
  }
}

bool Payload::locate(memory::Accelerator& accelerator) {
  using Kind = memory::Place::Kind;
  if (pieces_.empty() && size_ != 0) {
    const memory::Place place = accelerator.place_of(data_, size_);
    if (place.on_host()) {
      return place.kind != Kind::kHost;
    }
    pieces().front().where = place;
  } else {
    for (Piece& piece : pieces_) {
      piece.where = accelerator.place_of(piece.data, piece.size);
    }
  }
  if (!std::ranges::all_of(pieces_, &memory::Place::on_host, &Piece::where)) {
    stager_ = std::make_unique<memory::Stager>(accelerator);
  }
  return std::ranges::none_of(pieces_,
                              [](const Piece& piece) { return piece.where.kind == Kind::kHost; });
}

std::span<Payload::Piece> Payload::pieces() {
  if (pieces_.empty() && size_ != 0) {
    pieces_.push_back({data_, size_, 0, 0, nullptr, {}, {}});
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
    if (const memory::Place place = stager_ ? piece_at(offset + done).where : memory::Place();
        place.on_host()) {
      std::memcpy(&to[done], run.data(), size);
    } else {
      stager_->read(place.device, run, to.subspan(done, size));
    }
    done += size;
  }
}

void Payload::scatter(std::uint64_t offset, std::span<const std::byte> from) {
  while (!from.empty()) {
    const auto run = run_at(offset);
    const std::size_t size = std::min(run.size(), from.size());
    if (const memory::Place place = stager_ ? piece_at(offset).where : memory::Place();
        place.on_host()) {
      std::memcpy(run.data(), from.data(), size);
    } else {
      stager_->write(place.device, run.data(), from.first(size));
    }
    from = from.subspan(size);
    offset += size;
  }
}

}  // namespace adverb::protocol
