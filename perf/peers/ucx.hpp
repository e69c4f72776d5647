#pragma once

#include <ucp/api/ucp.h>

#include <cstddef>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

// The least of UCX that tagged messages need, at its defaults and the UCX_* variables.

namespace adverb::bench::ucx {

inline constexpr ucp_tag_t kTag = 1;
inline constexpr ucp_tag_t kWholeTag = ~ucp_tag_t{0};
inline constexpr ucp_request_param_t kPlain{};

[[noreturn]] inline void fail(ucs_status_t status) {
  throw std::runtime_error(std::string("UCX failed: ") + ucs_status_string(status));
}

inline void check(ucs_status_t status) {
  if (status != UCS_OK) [[unlikely]] {
    fail(status);
  }
}

/// The request of an operation that was just posted, or null if it has ended.
inline void* checked(ucs_status_ptr_t request) {
  if (UCS_PTR_IS_ERR(request)) [[unlikely]] {
    fail(UCS_PTR_STATUS(request));
  }
  return request;
}

/// Frees and clears a request that has ended.
inline void reap(void*& request) {
  if (request != nullptr) {
    if (const ucs_status_t status = ucp_request_check_status(request); status != UCS_INPROGRESS) {
      check(status);
      ucp_request_free(request);
      request = nullptr;
    }
  }
}

/// A worker with a context of its own. It owns its endpoints.
class Worker {
 public:
  Worker() {
    const ucp_params_t wanted{.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    ucp_context_h context = nullptr;
    check(ucp_init(&wanted, nullptr, &context));
    context_.reset(context);
    const ucp_worker_params_t single{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                     .thread_mode = UCS_THREAD_MODE_SINGLE};
    ucp_worker_h worker = nullptr;
    check(ucp_worker_create(context, &single, &worker));
    worker_.reset(worker);
  }

  [[nodiscard]] ucp_worker_h handle() const { return worker_.get(); }

  [[nodiscard]] std::vector<std::byte> address() const {
    ucp_address_t* address = nullptr;
    std::size_t size = 0;
    check(ucp_worker_get_address(handle(), &address, &size));
    const auto* const first = reinterpret_cast<const std::byte*>(address);
    std::vector<std::byte> bytes(first, first + size);
    ucp_worker_release_address(handle(), address);
    return bytes;
  }

  [[nodiscard]] ucp_ep_h connect(const std::byte* address) const {
    const ucp_ep_params_t peer{.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                               .address = reinterpret_cast<const ucp_address_t*>(address)};
    ucp_ep_h endpoint = nullptr;
    check(ucp_ep_create(handle(), &peer, &endpoint));
    return endpoint;
  }

 private:
  std::unique_ptr<ucp_context, decltype(&ucp_cleanup)> context_{nullptr, ucp_cleanup};
  std::unique_ptr<ucp_worker, decltype(&ucp_worker_destroy)> worker_{nullptr, ucp_worker_destroy};
};

}  // namespace adverb::bench::ucx
