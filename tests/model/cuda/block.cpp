#include "tests/model/cuda/block.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <random>

namespace adverb::model::cuda {

Mapped map_memory(size_t size, int protection, int flags, int fd) {
  void* const start = mmap(nullptr, size, protection, flags, fd, 0);
  if (start == MAP_FAILED) {
    return nullptr;
  }
  return {static_cast<std::byte*>(start), [size](std::byte* data) { munmap(data, size); }};
}

std::shared_ptr<Block> Block::create(Header::Use use, const std::string& bus_id, size_t size) {
  auto block = std::make_shared<Block>(memfd_create("cuda-model", MFD_CLOEXEC));
  if (ftruncate(block->fd_, static_cast<off_t>(kDataOffset + size)) != 0) {
    return nullptr;
  }
  block->file_ = map_memory(kDataOffset + size, PROT_READ | PROT_WRITE, MAP_SHARED, block->fd_);
  if (!block->file_) {
    return nullptr;
  }
  std::random_device random;
  auto* header = new (block->file_.get()) Header{
      .use = use, .serial = uint64_t{random()} << 32 | random(), .owner = getpid(), .size = size};
  bus_id.copy(header->bus_id.data(), header->bus_id.size() - 1);
  return block;
}

std::shared_ptr<Block> Block::open(Header::Use use, int fd) {
  auto block = std::make_shared<Block>(fcntl(fd, F_DUPFD_CLOEXEC, 0));
  struct stat status{};
  if (fstat(block->fd_, &status) != 0 || status.st_size < static_cast<off_t>(kDataOffset)) {
    return nullptr;
  }
  const auto size = static_cast<size_t>(status.st_size);
  block->file_ = map_memory(size, PROT_READ | PROT_WRITE, MAP_SHARED, block->fd_);
  const bool valid =
      block->file_ && block->header().use == use && block->header().size == size - kDataOffset;
  return valid ? block : nullptr;
}

std::shared_ptr<Block> Block::open(Header::Use use, const Ticket& ticket) {
  const std::string path =
      "/proc/" + std::to_string(ticket.owner) + "/fd/" + std::to_string(ticket.fd);
  // After a free the number may stand for any file, and only a block may be opened.
  std::array<char, 64> target{};
  if (readlink(path.c_str(), target.data(), target.size() - 1) < 0 ||
      !std::string_view(target.data()).starts_with("/memfd:cuda-model")) {
    return nullptr;
  }
  const Block file(::open(path.c_str(), O_RDWR | O_CLOEXEC));
  auto block = open(use, file.fd_);
  const bool valid = block && block->header().serial == ticket.serial && !block->header().freed;
  return valid ? block : nullptr;
}

Block::~Block() {
  if (fd_ >= 0) {
    close(fd_);
  }
}

Ticket Block::ticket() const { return {getpid(), fd_, header().serial}; }

int Block::share() const { return fcntl(fd_, F_DUPFD_CLOEXEC, 0); }

void Block::hide(size_t offset, std::span<const std::byte> bytes) {
  // A benchmark writes one buffer again and again, and never flushes.
  hidden_.remove_if([&](const Write& old) {
    return old.offset >= offset && old.offset + old.bytes.size() <= offset + bytes.size();
  });
  hidden_.push_back({offset, {bytes.begin(), bytes.end()}});
}

bool Block::hides(size_t offset, size_t size) const {
  return std::ranges::any_of(hidden_, [&](const Write& write) {
    return write.offset < offset + size && offset < write.offset + write.bytes.size();
  });
}

void Block::reveal() {
  for (const Write& write : hidden_) {
    std::memcpy(data() + write.offset, write.bytes.data(), write.bytes.size());
  }
  hidden_.clear();
}

}  // namespace adverb::model::cuda
