// What the ports' error counters mean.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace adverb::tools {

/// A counter of faults of the cable. It stops at `most`.
struct LinkCounter {
  std::string_view name;
  std::uint64_t most;
};

inline constexpr auto kLinkCounters = std::to_array<LinkCounter>({
    {"symbol_error", 0xffff},
    {"port_rcv_errors", 0xffff},
    {"link_error_recovery", 0xff},
    {"link_downed", 0xff},
    {"local_link_integrity_errors", 0xf},
});

/// Counters that rise when packets are lost: those of mlx5, of Soft-RoCE and of bnxt_re.
inline constexpr auto kLossCounters = std::to_array<std::string_view>({
    "packet_seq_err",
    "out_of_sequence",
    "local_ack_timeout_err",
    "implied_nak_seq_err",
    "rcvd_seq_err",
    "out_of_seq_request",
    "completer_retry_err",
    "seq_err_naks_rcvd",
    "to_retransmits",
});

}  // namespace adverb::tools
