#include "rpc/net/tcp_info.h"

#include <netinet/tcp.h>

bool socket_is_unacknowledged(const struct socket *socket, int64_t duration_ns) {
    /* The time alone proves nothing, since a quiet connection needs no acknowledgements. */
    enum { FEWEST_RETRANSMISSIONS = 3 };
    struct tcp_info info = {0};
    getsockopt(socket->fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return info.tcpi_retransmits >= FEWEST_RETRANSMISSIONS &&
           info.tcpi_last_ack_recv * MILLISECOND >= duration_ns;
}
