#include "perf/round.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

namespace adverb::perf {
namespace {

// Looking up from the loop costs nothing beside this many bytes or operations, and even a slow link
// carries them in a moment.
constexpr std::uint64_t kHeedBytes = 1 << 20;
constexpr std::uint64_t kHeedOperations = 256;

}  // namespace

Round::Round(Session& session, const Options& options, const Buffers& buffers,
             std::span<std::byte> memory, std::uint64_t size)
    : session_(session),
      options_(options),
      layout_(options, size),
      memory_(memory.first(layout_.bytes())),
      gpu_(buffers.gpu()),
      host_copy_(gpu_ != nullptr && options.check ? size : 0),
      lanes_(session.connections().size()),
      lane_(lanes_.data()),
      heed_mask_(std::bit_floor(
                     std::clamp<std::uint64_t>(kHeedBytes / layout_.stride, 1, kHeedOperations)) -
                 1),
      check_(options.check),
      arriving_size_(options.test.verb == Verb::kSend ? size : 0),
      capacity_(std::max<std::uint64_t>(arriving_size_, 1)) {
  for (std::size_t index = 0; index < lanes_.size(); ++index) {
    lanes_[index] = {session.connections()[index].handle(), &lanes_[(index + 1) % lanes_.size()]};
  }
  transfer_options_.region = buffers.region();
  if (options.test.verb == Verb::kWrite && options.test.ping_pong()) {
    transfer_options_.flags = ADV_NOTIFY;
    transfer_options_.notify_tag = kDataTag;
  }
}

RemoteKey Round::expose(std::uint32_t rights) {
  if (rights == ADV_RIGHT_ATOMIC && gpu_ != nullptr) {
    gpu_->copy(memory_.data(), std::vector<std::byte>(memory_.size()).data(), memory_.size());
  } else if (rights == ADV_RIGHT_ATOMIC) {
    std::ranges::fill(memory_, std::byte{});
  }
  exposure_ = session_.engine().expose(memory_, rights);
  return exposure_.key();
}

void Round::settle(std::uint64_t sent, std::uint64_t received) const {
  if (!options_.bidirectional && session_.side() == Side::kServer) {
    session_.tell(received);
    return;
  }
  const auto arrived =
      options_.bidirectional ? session_.trade(received) : session_.hear<std::uint64_t>();
  if (arrived != sent) {
    session_.fail(fmt::format("the {} sent {} messages of {} bytes, and the {} got {}.",
                              name_of(session_.side()), sent, layout_.size,
                              name_of(other(session_.side())), arrived));
  }
}

bool Round::confirm_mark(const adv_result& result) const {
  if (result.size != mark_size()) {
    wrong_length(result);
  }
  return true;
}

void Round::wrong_length(const adv_result& result) const {
  session_.fail(
      fmt::format("a message of {} bytes arrived in place of {}.", result.size, arriving_size_));
}

void Round::write_pattern(std::uint64_t buffer, std::uint64_t number) const {
  if (gpu_ == nullptr) {
    fill_pattern({data(buffer), layout_.size}, number, session_.side());
    return;
  }
  fill_pattern(host_copy_, number, session_.side());
  gpu_->copy(data(buffer), host_copy_.data(), layout_.size);
}

void Round::verify_pattern(std::uint64_t buffer, std::uint64_t number) const {
  std::span<const std::byte> message(data(buffer), layout_.size);
  if (gpu_ != nullptr) {
    gpu_->copy(host_copy_.data(), message.data(), message.size());
    message = host_copy_;
  }
  if (const auto mismatch = find_mismatch(message, number, other(session_.side()))) {
    session_.fail(*mismatch);
  }
}

}  // namespace adverb::perf
