#pragma once

#include <rdma/rdma_cma.h>

namespace adverb::rdmacm {

/// The functions of librdmacm that are in use.
struct Api {
  decltype(&rdma_create_event_channel) create_event_channel;
  decltype(&rdma_destroy_event_channel) destroy_event_channel;
  decltype(&rdma_create_id) create_id;
  decltype(&rdma_destroy_id) destroy_id;
  decltype(&rdma_bind_addr) bind_addr;
  decltype(&rdma_get_src_port) get_src_port;
  decltype(&rdma_set_option) set_option;
  decltype(&rdma_listen) listen;
  decltype(&rdma_resolve_addr) resolve_addr;
  decltype(&rdma_resolve_route) resolve_route;
  decltype(&rdma_init_qp_attr) init_qp_attr;
  decltype(&rdma_connect) connect;
  decltype(&rdma_accept) accept;
  decltype(&rdma_reject) reject;
  decltype(&rdma_establish) establish;
  decltype(&rdma_disconnect) disconnect;
  decltype(&rdma_get_cm_event) get_cm_event;
  decltype(&rdma_ack_cm_event) ack_cm_event;
  decltype(&rdma_event_str) event_str;
};

/// Loads the library at the first call. Throws an os::Error if it is missing or too old.
[[nodiscard]] const Api& api();

}  // namespace adverb::rdmacm
