#include "perf/buffers.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "perf/sizes.hpp"

namespace adverb::perf {
namespace {

// Buffers do not share a cache line.
constexpr std::uint64_t kAlignment = 64;
// What a side may spend on having more than one buffer: the default depth of 512 KiB messages.
constexpr std::uint64_t kBudget = 64 << 20;

std::uint64_t round_up(std::uint64_t value, std::uint64_t step) {
  return (value + step - 1) / step * step;
}

std::uint64_t page_size() { return static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE)); }

std::uint64_t buffers_wanted(const Options& options) {
  // One for each direction, as in perftest.
  if (options.test.ping_pong()) {
    return 2;
  }
  return options.check ? options.most_in_flight() : 1;
}

}  // namespace

Layout::Layout(const Options& options, std::uint64_t message_size)
    : size(message_size),
      stride(round_up(std::max<std::uint64_t>(size, 1), kAlignment)),
      buffers(std::clamp<std::uint64_t>(kBudget / stride, 1, buffers_wanted(options))),
      depth(options.check ? std::min(options.connections * options.depth, buffers)
                          : options.connections * options.depth) {}

Buffers::Buffers(const Context& context, const Options& options, const Gpu* gpu) : gpu_(gpu) {
  const std::uint64_t page = page_size();
  std::uint64_t size = 0;
  for (const std::uint64_t message_size : options.sizes) {
    size = std::max(size, round_up(Layout(options, message_size).bytes(), page));
  }
  size *= options.bidirectional ? 2 : 1;
  // The kernel would promise the memory, and kill a process when it is touched.
  const std::uint64_t needed = options.local ? 2 * size : size;
  const std::uint64_t installed = page * sysconf(_SC_PHYS_PAGES);
  const bool takes_host_memory =
      gpu == nullptr || options.check || options.gpu_memory == GpuMemory::kManaged;
  if (takes_host_memory && needed > installed) {
    throw std::runtime_error(
        fmt::format("the buffers need {}, and this machine has {} of memory. Lower -s.",
                    size_text(needed), size_text(installed)));
  }
  if (gpu != nullptr) {
    place_on_gpu(context, options.gpu_memory, size);
  } else {
    place_on_host(context, size);
  }
}

void Buffers::place_on_gpu(const Context& context, GpuMemory kind, std::uint64_t size) {
  on_gpu_ = gpu_->allocate(kind, size);
  bytes_ = {on_gpu_.get(), size};
  try {
    region_ = Region(context, bytes_);
  } catch (const Error& error) {
    why_plain_ = error.what();
  }
}

void Buffers::place_on_host(const Context& context, std::uint64_t size) {
  try {
    region_ = Region::allocate(context, size);
    bytes_ = region_.bytes();
  } catch (const Error& error) {
    why_plain_ = error.what();
    plain_.reset(static_cast<std::byte*>(std::aligned_alloc(page_size(), size)));
    if (!plain_) {
      throw std::runtime_error(
          fmt::format("cannot allocate {} for the buffers. Lower -s.", size_text(size)));
    }
    bytes_ = {plain_.get(), size};
  }
  // Untouched pages would all be the kernel's one page of zeros, which is always in the cache.
  std::memset(bytes_.data(), 0, size);
}

}  // namespace adverb::perf
