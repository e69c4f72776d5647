#include "rdmacm/api.hpp"

#include "os/error.hpp"
#include "os/library.hpp"

namespace adverb::rdmacm {
namespace {

Api load() try {
  const os::Library library("librdmacm.so.1");
  Api table{};
  library.require("rdma_create_event_channel", table.create_event_channel);
  library.require("rdma_destroy_event_channel", table.destroy_event_channel);
  library.require("rdma_create_id", table.create_id);
  library.require("rdma_destroy_id", table.destroy_id);
  library.require("rdma_bind_addr", table.bind_addr);
  library.require("rdma_get_src_port", table.get_src_port);
  library.require("rdma_set_option", table.set_option);
  library.require("rdma_listen", table.listen);
  library.require("rdma_resolve_addr", table.resolve_addr);
  library.require("rdma_resolve_route", table.resolve_route);
  library.require("rdma_init_qp_attr", table.init_qp_attr);
  library.require("rdma_connect", table.connect);
  library.require("rdma_accept", table.accept);
  library.require("rdma_reject", table.reject);
  library.require("rdma_establish", table.establish);
  library.require("rdma_disconnect", table.disconnect);
  library.require("rdma_get_cm_event", table.get_cm_event);
  library.require("rdma_ack_cm_event", table.ack_cm_event);
  library.require("rdma_event_str", table.event_str);
  return table;
} catch (const os::Error& error) {
  throw os::Error(error.code(), error.message() + ". Install rdma-core's librdmacm.");
}

}  // namespace

const Api& api() {
  static const Api kTable = load();
  return kTable;
}

}  // namespace adverb::rdmacm
