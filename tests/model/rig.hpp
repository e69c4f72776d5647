// Raw verbs programs for the model's own tests.
#pragma once

#include <fcntl.h>
#include <gtest/gtest.h>
#include <infiniband/verbs.h>
#include <poll.h>

#include <array>
#include <memory>
#include <numeric>

#include "tests/model/model.hpp"

namespace adverb::model {

constexpr unsigned kAllRights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
// Room for messages of several packets.
constexpr uint32_t kBufferBytes = 1 << 16;
// Only a test that fails waits this long.
constexpr int kPatienceMs = 60'000;

using Rules = std::vector<Rule>;

template <auto Destroy>
struct Destroyer {
  void operator()(auto* handle) const { Destroy(handle); }
};
template <typename T, auto Destroy>
using Owned = std::unique_ptr<T, Destroyer<Destroy>>;
using OwnedMr = Owned<ibv_mr, ibv_dereg_mr>;

inline bool readable(int fd, int timeout_ms = 0) {
  pollfd entry{.fd = fd, .events = POLLIN};
  return poll(&entry, 1, timeout_ms) == 1;
}

struct Shape {
  uint32_t slots = 4;
  int cqe = 16;
  bool srq = false;
};

/// One process: a device with a registered buffer, a CQ and a QP in RESET.
struct Side {
  Side(int device, const Shape& shape);

  /// Correct attributes for talking to `peer`, which a test may spoil before `bring_up`.
  ibv_qp_attr aim_at(const Side& peer) const;
  /// Takes the QP through each state up to `last`. Returns the first error.
  int bring_up(ibv_qp_attr attr, ibv_qp_state last = IBV_QPS_RTS) const;
  ibv_sge piece(uint32_t length, uint32_t offset = 0);
  int receive(ibv_sge sge, uint64_t id = 0) const;
  int post(ibv_send_wr wr, ibv_sge sge) const;
  /// A signalled request whose remote end is the start of this side's buffer.
  ibv_send_wr as_target(ibv_wr_opcode opcode);
  /// Polls until a completion comes.
  ibv_wc next() const;
  bool idle() const;
  /// Reads and acknowledges the asynchronous events that wait.
  std::vector<ibv_event_type> events() const;

  std::vector<uint8_t> buffer = std::vector<uint8_t>(kBufferBytes);
  Owned<ibv_context, ibv_close_device> context;
  Owned<ibv_pd, ibv_dealloc_pd> pd;
  OwnedMr mr;
  Owned<ibv_comp_channel, ibv_destroy_comp_channel> channel;
  Owned<ibv_cq, ibv_destroy_cq> cq;
  Owned<ibv_srq, ibv_destroy_srq> srq;
  Owned<ibv_qp, ibv_destroy_qp> qp;
};

/// Two sides on a fabric. At its end, no violation may be left that `broken` did not hand out.
struct Rig {
  explicit Rig(const Profile& profile = infiniband(), const Shape& shape = {});
  ~Rig();
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;

  void connect() const;
  /// Posts a request from `a` to `b`, and a receive for a SEND. Returns how it completed.
  ibv_wc_status run(ibv_wr_opcode opcode, uint32_t length);
  /// Takes the rules broken so far, each once.
  Rules broken();

  Fabric fabric;
  std::unique_ptr<Side> a;
  std::unique_ptr<Side> b;
};

struct ConnectedRig : Rig {
  explicit ConnectedRig(const Profile& profile = infiniband(), const Shape& shape = {})
      : Rig(profile, shape) {
    connect();
  }
};

}  // namespace adverb::model
