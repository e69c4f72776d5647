#pragma once

namespace adverb::bootstrap {

/// True if the kernel says that the far end of this TCP connection is a socket of this process's
/// user. Sockets in other network namespaces are invisible, so those give false, as does a kernel
/// without sock_diag. Throws an os::Error if descriptors or memory have run out.
[[nodiscard]] bool is_same_user(int socket);

}  // namespace adverb::bootstrap
