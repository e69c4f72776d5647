// Linked between the commands and the library with --wrap, this spoils what the variable FAULT
// names, so that the tests can see the commands notice.

#include <cstdlib>
#include <string_view>

#include "adverb/adverb.h"

namespace {

// The tests' message size, which none of the commands' own messages has.
constexpr std::size_t kSize = 1000;
constexpr std::size_t kSpoiltOffset = 777;
constexpr int kSpoiltCall = 25;

bool is_on(std::string_view fault) {
  const char* wanted = std::getenv("FAULT");
  return wanted != nullptr && wanted == fault;
}

bool strikes(std::string_view fault) {
  static int calls = 0;
  return is_on(fault) && ++calls == kSpoiltCall;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the linker chooses these names.
extern "C" {

decltype(adv_send) __real_adv_send;
decltype(adv_write) __real_adv_write;
decltype(adv_read) __real_adv_read;
decltype(adv_fetch_add) __real_adv_fetch_add;
decltype(adv_region_allocate) __real_adv_region_allocate;

adv_status __wrap_adv_send(adv_endpoint* peer, uint64_t tag, void* data, size_t size,
                           const adv_options* options, adv_result* result, adv_request** request) {
  if (size == kSize && strikes("send")) {
    static_cast<char*>(data)[kSpoiltOffset] ^= 1;
  }
  size -= size == kSize && strikes("length") ? 1 : 0;
  return __real_adv_send(peer, tag, data, size, options, result, request);
}

adv_status __wrap_adv_write(adv_endpoint* peer, const adv_key* key, const adv_range* ranges,
                            size_t count, const adv_options* options, adv_result* result,
                            adv_request** request) {
  if (strikes("write")) {
    static_cast<char*>(ranges->data)[kSpoiltOffset] ^= 1;
  }
  return __real_adv_write(peer, key, ranges, count, options, result, request);
}

adv_status __wrap_adv_read(adv_endpoint* peer, const adv_key* key, const adv_range* ranges,
                           size_t /*count*/, const adv_options* options, adv_result* result,
                           adv_request** request) {
  const adv_range range{ranges->data, strikes("read") ? kSpoiltOffset : kSize, ranges->offset};
  return __real_adv_read(peer, key, &range, 1, options, result, request);
}

adv_status __wrap_adv_fetch_add(adv_endpoint* peer, const adv_key* key, uint64_t offset,
                                uint64_t addend, const adv_options* options, adv_result* result,
                                adv_request** request) {
  addend += strikes("atomic") ? 1 : 0;
  return __real_adv_fetch_add(peer, key, offset, addend, options, result, request);
}

adv_status __wrap_adv_region_allocate(adv_context* context, size_t size, adv_region** region) {
  return __real_adv_region_allocate(context, is_on("register") ? SIZE_MAX : size, region);
}
}
// NOLINTEND(readability-identifier-naming)
