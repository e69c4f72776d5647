#include "perf/round.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace adverb::perf {

Round::Round(Session& session, const Options& options, const Buffers& buffers, std::uint64_t size)
    : session_(session),
      options_(options),
      layout_(options, size),
      memory_(buffers.bytes().first(layout_.bytes())),
      gpu_(buffers.gpu()),
      host_copy_(gpu_ != nullptr && options.check ? size : 0),
      peer_(session.peer().handle()),
      check_(options.check),
      arriving_size_(options.test.verb == Verb::kSend ? size : 0),
      capacity_(std::max<std::uint64_t>(arriving_size_, 1)) {
  transfer_options_.region = buffers.region();
  if (options.test.verb == Verb::kWrite && options.test.ping_pong()) {
    transfer_options_.flags = ADV_NOTIFY;
    transfer_options_.notify_tag = kDataTag;
  }
}

void Round::trade_keys(std::uint32_t rights) {
  if (rights != 0) {
    exposure_ = session_.engine().expose(memory_, rights);
  }
  key_ = session_.trade(exposure_.key());
}

void Round::end_phase(std::uint64_t total) const {
  const std::byte mark{};
  session_.peer().send(kDataTag, {&mark, mark_size()}).wait();
  if (const auto arrived = session_.hear<std::uint64_t>(); arrived != total) {
    session_.fail(fmt::format("the client sent {} messages of {} bytes, and the server got {}.",
                              total, layout_.size, arrived));
  }
}

bool Round::answer_mark(const adv_result& result, std::uint64_t total) const {
  if (result.size != mark_size()) {
    wrong_length(result);
  }
  session_.tell(total);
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
