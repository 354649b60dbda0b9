/* A non-blocking stream socket on one loop, with or without TLS. Its owner embeds it.
 *
 * Output is pulled: the owner says that it has something with socket_wake, and on_flush then
 * produces it, as far as there is room. It is written at the end of the turn. */
#pragma once

#include "rpc/loop/loop.h"
#include "rpc/net/address.h"
#include "tls/session.h"

enum { SOCKET_OUTPUT_SIZE = 256 << 10 };

struct socket;

struct socket_ops {
    /* Takes at least one byte from `data`. The loop settles before the rest is offered, so an owner
     * that takes a few requests at a time does all its work on them while they are in cache. */
    void (*on_read)(struct socket *socket, struct slice *data);
    /* Add to `output` until there is no more, or socket_is_full. */
    void (*on_flush)(struct socket *socket);
    /* Once, at the end of a turn, however the socket ended. Its resources are gone by then, and the
     * owner may free it. */
    void (*on_close)(struct socket *socket);
    /* After socket_connect, once the peer has accepted and any TLS handshake is over. It comes
     * before the first on_read. May be NULL. */
    void (*on_connect)(struct socket *socket);
};

/* How to reach a server. */
struct dial {
    struct address address;
    struct tls_context *tls; /* A client's context; or NULL, for clear text. */
    const char *server_name; /* With `tls`: the host name or IP address to verify. */
    bool is_http1;           /* With `tls`: what ALPN offers, in place of HTTP/2. */
};

enum socket_state { SOCKET_OPEN, SOCKET_FINISHING, SOCKET_CLOSED };

struct socket {
    struct loop *loop;
    struct buffer output;
    struct tls_session *tls; /* Or NULL. */
    enum socket_state state;
    int error; /* The first failure, as an errno value; or zero. */
    /* After socket_connect: the peer ended its output in good order, which with TLS takes a
     * close_notify. So what was read is all that it sent. */
    bool has_all_input;
    size_t transmitted;     /* Bytes given to the kernel so far. */
    int64_t transmitted_ns; /* When the kernel last took any. */

    /* The rest is private. */
    const struct socket_ops *ops;
    int fd;
    struct event *readable, *writable;
    struct buffer records; /* `output`, once encrypted. */
    struct task fill, flush, closure;
    bool is_blocked; /* Waiting for `writable`. */
    bool is_reading, is_abortive, is_outgoing, is_connecting;
    size_t unreceived;         /* Of `transmitted`, when the peer closed. */
    struct timer hangup_check; /* Runs while an open socket is not being read. */
    struct {
        struct timer timer;
        size_t unsent;
        unsigned stalls;
        bool has_new_input;
    } linger;
};

/* For a listening socket, from which the clients that it accepts inherit them. */
void socket_set_options(int fd);

/* Takes `fd`. These two report a failure through on_close. */
void socket_init(struct socket *socket, const struct socket_ops *ops, struct loop *loop, int fd);
/* Borrows nothing of `dial`. Output may be added at once, and waits for the handshake. */
void socket_connect(struct socket *socket, const struct socket_ops *ops, struct loop *loop,
                    const struct dial *dial);

/* Why a socket from socket_connect is ending, as in "it does not speak TLS" or "Connection
 * refused"; or NULL if nothing failed. Valid until on_close returns, or errno_text is called. */
const char *socket_failure(const struct socket *socket);

/* Its family is AF_UNSPEC unless it is connected. */
struct address socket_peer(const struct socket *socket);

/* From on_read: treats `hello`, and all that follows in either direction, as TLS. */
void socket_accept_tls(struct socket *socket, struct tls_context *context, struct slice hello);

/* Has `account`, which may be NULL, pay for the output from now on. */
static inline void socket_set_account(struct socket *socket, struct budget_account *account) {
    socket->output.account = socket->records.account = account;
}

static inline void socket_wake(struct socket *socket) {
    if (socket->state != SOCKET_CLOSED)
        loop_defer_output(socket->loop, &socket->fill);
}

static inline bool socket_is_full(const struct socket *socket) {
    return socket->output.length + socket->records.length >= SOCKET_OUTPUT_SIZE;
}

static inline bool socket_has_output(const struct socket *socket) {
    return socket->output.length || socket->records.length;
}

/* From on_close, after socket_connect: whether it is certain that the peer had none of what was
 * written since `transmitted` was at `offset`. */
static inline bool socket_peer_missed(const struct socket *socket, size_t offset) {
    return socket->transmitted - offset <= socket->unreceived;
}

/* Adds to the output and wakes the socket. If memory runs out it closes the socket. */
void socket_write(struct socket *socket, struct slice data);

/* A client that leaves is noticed even while it is not being read. A server is not, since what it
 * sent first is still wanted. */
void socket_set_reading(struct socket *socket, bool is_reading);

/* For output whose end is shown only by closing. From now on, any ending but a finish that sent
 * everything resets the connection, so that the peer cannot take a part for the whole. */
void socket_abort_unless_finished(struct socket *socket);

/* Sends the output that is left, then closes once the peer has it all. Closing sooner, with input
 * unread, would make the kernel reset the connection and destroy the end of the reply. */
void socket_finish(struct socket *socket);

/* socket_finish gives up on a peer that has stopped reading. This waits for as long as any of the
 * output is still ours to lose. */
void socket_finish_patiently(struct socket *socket);

/* Sends what the kernel will take at once, and closes. */
void socket_abandon(struct socket *socket);

/* Closes now, and drops the output. */
void socket_close(struct socket *socket, int error);
