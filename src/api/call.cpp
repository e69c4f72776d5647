#include "api/call.hpp"

#include <fmt/core.h>

#include <array>

namespace adverb::api {
namespace {

thread_local protocol::SharedError last_error;

}  // namespace

adv_status report(protocol::SharedError error) noexcept {
  last_error = std::move(error);
  return last_error->code();
}

adv_status report_exception() noexcept {
  try {
    throw;
  } catch (const os::Error& error) {
    return report(protocol::make_error(error.code(), "", error.message()));
  } catch (const std::bad_alloc&) {
    return report(protocol::make_error(ADV_ERR_NO_RESOURCES, "", "the process is out of memory."));
  } catch (const std::exception& error) {
    return report(protocol::make_error(ADV_ERR_SYSTEM, "unexpected failure", error.what()));
  }
}

void reject(const char* argument, const char* problem) {
  throw os::Error(ADV_ERR_INVALID_ARGUMENT, fmt::format("`{}` {}.", argument, problem));
}

std::shared_ptr<engine::Context> context_of(const adv_context* context) {
  if (context == nullptr) {
    return engine::Context::shared();
  }
  if (context->context->forked()) {
    engine::throw_forked();
  }
  return context->context;
}

}  // namespace adverb::api

const char* adv_version() { return ADVERB_VERSION; }

const char* adv_last_error() {
  const auto& error = adverb::api::last_error;
  return error ? error->what() : "";
}

const char* adv_status_name(adv_status status) {
  constexpr std::array kNames{"pending",
                              "ok",
                              "invalid argument",
                              "bad setting",
                              "no resources",
                              "timed out",
                              "cancelled",
                              "truncated",
                              "unreachable",
                              "closed",
                              "peer lost",
                              "protocol error",
                              "no transport",
                              "address in use",
                              "too many unmatched messages",
                              "aborted",
                              "forked",
                              "system error",
                              "access refused"};
  static_assert(kNames.size() == ADV_PENDING - ADV_ERR_ACCESS + 1);
  return status <= ADV_PENDING && status >= ADV_ERR_ACCESS ? kNames[ADV_PENDING - status]
                                                           : "unknown status";
}

const char* adv_protocol_name(int32_t protocol) {
  return adverb::protocol::protocol_name(protocol);
}
