// Thread domains, and the parent domains that carry them to queues.
#include "tests/model/world.hpp"

namespace adverb::model {
namespace {

ibv_td* alloc_td(ibv_context* context, ibv_td_init_attr* attr) {
  const Call call("ibv_alloc_td", self(context));
  Device* device = self(context).owner;
  if (call.error != 0) {
    return null(call.error);
  }
  if (attr->comp_mask != 0) {
    return null(report(device, Rule::bad_argument, "a thread domain with unknown attributes"));
  }
  if (device->counters.thread_domains >= device->profile.thread_domains) {
    return null(ENOMEM);
  }
  auto& td = create<Td>(device, &Counters::thread_domains);
  td.context = context;
  ++self(context).users;
  return &td;
}

int dealloc_td(ibv_td* handle) {
  Td& td = *static_cast<Td*>(handle);
  Call call("ibv_dealloc_td", td, Call::survives_removal);
  const int error = prepare_destroy(call, td, "thread domain");
  if (error == 0) {
    --self(td.context).users;
    destroy(td);
  }
  return code(error);
}

ibv_pd* alloc_parent_domain(ibv_context* context, ibv_parent_domain_init_attr* attr) {
  const Call call("ibv_alloc_parent_domain", self(context));
  Device* device = self(context).owner;
  if (call.error != 0 || attr->comp_mask != 0) {
    return null(call.error != 0 ? call.error : EOPNOTSUPP);
  }
  if (attr->pd == nullptr || attr->pd->context != context ||
      self(attr->pd).protection != attr->pd ||
      (attr->td != nullptr && attr->td->context != context)) {
    return null(report(device, Rule::bad_argument,
                       "a parent domain needs a plain protection domain, all of one context"));
  }
  auto& parent = create<Pd>(device, &Counters::pds);
  parent.context = context;
  parent.protection = &self(attr->pd);
  parent.td = static_cast<Td*>(attr->td);
  ++self(context).users;
  ++parent.protection->users;
  if (parent.td != nullptr) {
    ++parent.td->users;
  }
  return &parent;
}

}  // namespace

// Relaxed, so that the count orders nothing for ThreadSanitizer.
Visit::Visit(ibv_pd* pd)
    : td(self(pd).td),
      met_another(td != nullptr && td->callers.fetch_add(1, std::memory_order_relaxed) > 0) {}

Visit::~Visit() {
  if (td != nullptr) {
    td->callers.fetch_sub(1, std::memory_order_relaxed);
  }
}

QueueCall::QueueCall(const char* function, ibv_pd* pd, Removal removal)
    : Visit(pd), Call(function, self(pd), removal) {
  if (met_another) {
    report(td->owner, Rule::thread_domain_shared,
           "%s while another thread was inside the same thread domain", function);
  }
}

void offer_thread_domains(Context& context) {
  context.alloc_td = alloc_td;
  context.dealloc_td = dealloc_td;
  context.alloc_parent_domain = alloc_parent_domain;
}

}  // namespace adverb::model
