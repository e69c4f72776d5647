// Linked between the commands and the library with --wrap, this spoils what the variable FAULT
// names, so that the tests can see the commands notice. With TALLY set, it counts each connection's
// messages.

#include <cstdio>
#include <cstdlib>
#include <map>
#include <string_view>
#include <utility>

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

struct Tally {
  ~Tally() {
    for (const auto& [peer, count] : sent) {
      std::fprintf(stderr, "a connection sent %zu\n", count);
    }
  }

  bool on = std::getenv("TALLY") != nullptr;
  std::map<adv_endpoint*, std::size_t> sent;
} tally;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the linker chooses these names.
extern "C" {

decltype(adv_send) __real_adv_send;
decltype(adv_write) __real_adv_write;
decltype(adv_read) __real_adv_read;
decltype(adv_fetch_add) __real_adv_fetch_add;
decltype(adv_region_allocate) __real_adv_region_allocate;
decltype(adv_endpoint_path) __real_adv_endpoint_path;
decltype(adv_group_run) __real_adv_group_run;

adv_status __wrap_adv_send(adv_endpoint* peer, uint64_t tag, void* data, size_t size,
                           const adv_options* options, adv_result* result, adv_request** request) {
  if (size == kSize && strikes("send")) {
    static_cast<char*>(data)[kSpoiltOffset] ^= 1;
  }
  if (size == kSize && tally.on) {
    ++tally.sent[peer];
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
  const adv_range range{ranges->data, strikes("read") ? kSpoiltOffset : ranges->size,
                        ranges->offset};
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

// Spoils one element of the last rank's output, in a collective of kSize bytes or blocks.
adv_status __wrap_adv_group_run(adv_group* group, const adv_collective* call,
                                const adv_options* options, adv_result* result,
                                adv_request** request) {
  adv_status status = __real_adv_group_run(group, call, options, result, request);
  adv_group_info info = ADV_INIT(adv_group_info);
  adv_group_describe(group, &info);
  if (call->count != kSize / sizeof(float) || info.rank + 1 != info.size || !strikes("coll")) {
    return status;
  }
  if (status == ADV_PENDING) {
    status = adv_request_wait(*request, -1, result);
    adv_request_destroy(std::exchange(*request, nullptr));
  }
  static_cast<char*>(call->output)[kSpoiltOffset] ^= 1;
  return status;
}

// Lets -q take effect without a device.
adv_status __wrap_adv_endpoint_path(adv_endpoint* peer, adv_path* path) {
  const adv_status status = __real_adv_endpoint_path(peer, path);
  path->transport = is_on("verbs") ? "verbs" : path->transport;
  return status;
}
}
// NOLINTEND(readability-identifier-naming)
