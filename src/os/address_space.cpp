#include "os/address_space.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <string>

namespace adverb::os {
namespace {

// The start of PROCMAP_QUERY's argument, which older headers lack. The kernel takes any length.
struct Query {
  std::uint64_t size = sizeof(Query);
  std::uint64_t flags = 0x10;  // The mapping at the address, or else the next one.
  std::uint64_t address = 0;
  Range mapping;
  std::uint64_t mode = 0;
  std::uint64_t page_size = 0;
  std::uint64_t offset = 0;
  std::uint64_t inode = 0;
};
constexpr unsigned long kQuery = _IOC(_IOC_READ | _IOC_WRITE, 'f', 17, 104);
constexpr std::uint64_t kSharedMode = 0x08;

constexpr std::uint64_t kFileOrSharedPage = std::uint64_t{1} << 61;

std::uintptr_t page_size() noexcept { return static_cast<std::uintptr_t>(getpagesize()); }

}  // namespace

Range Range::pages() const noexcept {
  const std::uintptr_t mask = page_size() - 1;
  return {start & ~mask, (end + mask) & ~mask};
}

AddressSpace::AddressSpace(bool query)
    : maps_(Descriptor::open("cannot open /proc/self/maps",
                             [] { return open("/proc/self/maps", O_RDONLY | O_CLOEXEC); })),
      query_(query && ask({0, 1})) {
  if (!query_) {
    pagemap_ =
        Descriptor::try_open([] { return open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC); });
  }
}

std::vector<Range> AddressSpace::anonymous(Range range) const {
  return query_ ? ask(range).value_or(std::vector<Range>()) : read(range);
}

bool AddressSpace::surely_shared(std::uintptr_t address) const noexcept {
  std::uint64_t page = 0;
  const auto offset = static_cast<off_t>(address / page_size() * sizeof page);
  return pagemap_ && pread(pagemap_.get(), &page, sizeof page, offset) > 0 &&
         (page & kFileOrSharedPage) != 0;
}

std::optional<std::vector<Range>> AddressSpace::ask(Range range) const {
  std::vector<Range> found;
  while (range.start < range.end) {
    Query query{.address = range.start};
    if (ioctl(maps_.get(), kQuery, &query) != 0) {
      return errno == ENOENT ? std::optional(found) : std::nullopt;
    }
    if (query.mapping.overlaps(range) && query.inode == 0 && (query.mode & kSharedMode) == 0) {
      found.push_back(query.mapping);
    }
    range.start = query.mapping.end;
  }
  return found;
}

// Each line starts "START-END MODE OFFSET DEVICE INODE".
std::vector<Range> AddressSpace::read(Range range) const {
  std::vector<Range> found;
  std::string text;
  std::array<char, 4096> block{};
  lseek(maps_.get(), 0, SEEK_SET);
  for (ssize_t size = 0; (size = ::read(maps_.get(), block.data(), block.size())) > 0;) {
    text.append(block.data(), size);
    std::size_t line = 0;
    for (std::size_t end = 0; (end = text.find('\n', line)) != std::string::npos; line = end + 1) {
      char* rest = &text[line];
      const Range mapping{std::strtoul(rest, &rest, 16), std::strtoul(rest + 1, &rest, 16)};
      if (mapping.start >= range.end) {
        return found;
      }
      constexpr std::string_view kAnonymous = "p 00000000 00:00 0 ";
      if (mapping.overlaps(range) && std::string_view(rest + 4).starts_with(kAnonymous)) {
        found.push_back(mapping);
      }
    }
    text.erase(0, line);
  }
  return found;
}

}  // namespace adverb::os
