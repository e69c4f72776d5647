#include "verbs/thread_domain.hpp"

namespace adverb::verbs {
namespace {

// All processes on a card share its doorbell pages, and once they are gone no queue pair can be
// made at all.
constexpr int kMostPerDevice = 16;

}  // namespace

ThreadDomain::ThreadDomain(Device& device) : device_(device) {
  // The control thread may poll a queue pair's completions while the engine posts to it. mlx5 takes
  // no lock of the queue pair for that, but other providers, such as ionic, rely on one.
  if (++device.thread_domains_ > kMostPerDevice || !device.is_mellanox()) {
    return;
  }
  ibv_td_init_attr plain{};
  td_ = os::own(ibv_alloc_td(device.context(), &plain), [](ibv_td* old) { ibv_dealloc_td(old); });
  if (td_) {
    ibv_parent_domain_init_attr parts{.pd = device.pd(), .td = td_.get()};
    parent_ = os::own(ibv_alloc_parent_domain(device.context(), &parts),
                      [](ibv_pd* old) { api().dealloc_pd(old); });
  }
}

}  // namespace adverb::verbs
