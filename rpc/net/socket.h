/* A non-blocking stream socket on one loop, with or without TLS. The owner embeds it.
 *
 * Output is pulled: the owner calls socket_wake when it has data, and on_flush then produces as
 * much as there is room for. The output is written at the end of the turn. */
#pragma once

#include "rpc/loop/loop.h"
#include "rpc/net/address.h"
#include "tls/session.h"

enum { SOCKET_OUTPUT_SIZE = 256 << 10 };

struct socket;

struct socket_ops {
    /* Must consume at least one byte of `data`. Deferred tasks run before the rest is offered, so
     * an owner that consumes a few requests at a time processes them while they are in cache. */
    void (*on_read)(struct socket *socket, struct slice *data);
    /* Adds to `output` until the owner has no more data, or socket_is_full. */
    void (*on_flush)(struct socket *socket);
    /* Runs once, at the end of a turn, however the socket ended. The socket's resources are already
     * released, and the owner may free it. */
    void (*on_close)(struct socket *socket);
    /* Optional. Runs when an outgoing socket has connected and finished any TLS handshake, before
     * the first on_read. */
    void (*on_connect)(struct socket *socket);
};

/* The options for connecting to a server. */
struct dial {
    struct address address;
    struct tls_context *tls; /* A client context, or NULL for plaintext. */
    const char *server_name; /* With `tls`: the host name or IP address to verify. */
    bool is_http1;           /* With `tls`: ALPN offers HTTP/1.1 in place of HTTP/2. */
};

enum socket_state { SOCKET_OPEN, SOCKET_FINISHING, SOCKET_CLOSED };

struct socket {
    struct loop *loop;
    struct buffer output;
    struct tls_session *tls; /* NULL for plaintext. */
    enum socket_state state;
    int error; /* The errno value of the first failure. Zero if there was none. */
    /* Outgoing sockets only. True if the peer closed cleanly, which with TLS requires a
     * close_notify. Everything that the peer sent has then been read. */
    bool has_all_input;
    size_t transmitted;     /* Bytes given to the kernel so far. */
    int64_t transmitted_ns; /* When the kernel last accepted bytes. */

    /* The rest is private. */
    const struct socket_ops *ops;
    int fd;
    struct event *readable, *writable;
    struct buffer records; /* `output`, once encrypted. */
    struct task fill, flush, closure;
    bool is_blocked; /* Waiting for `writable`. */
    bool is_reading, is_abortive, is_outgoing, is_connecting;
    size_t unreceived;         /* Bytes still unacknowledged when the peer closed. */
    struct timer hangup_check; /* Runs while an open socket is not being read. */
    struct {
        struct timer timer;
        size_t unsent;
        unsigned stalls;
        bool has_new_input;
    } linger;
};

/* Sets TCP_NODELAY and SO_KEEPALIVE. Accepted sockets inherit them from a listening socket. */
void socket_set_options(int fd);

/* Takes `fd`. This function and socket_connect report failure through on_close. */
void socket_init(struct socket *socket, const struct socket_ops *ops, struct loop *loop, int fd);
/* Does not borrow `dial`. Output may be added at once, and is sent after the handshake. */
void socket_connect(struct socket *socket, const struct socket_ops *ops, struct loop *loop,
                    const struct dial *dial);

/* Returns why an outgoing socket is closing, such as "Connection refused", or NULL if nothing
 * failed. The text is valid until on_close returns or errno_text is called. */
const char *socket_failure(const struct socket *socket);

/* Returns the peer's address, whose family is AF_UNSPEC if the socket is not connected. */
struct address socket_peer(const struct socket *socket);

/* Call it from on_read. Treats `hello`, and all later bytes in both directions, as TLS. */
void socket_accept_tls(struct socket *socket, struct tls_context *context, struct slice hello);

/* Charges later output to `account`, which may be NULL. */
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

/* Call it from on_close of an outgoing socket. True if the peer certainly received nothing that was
 * written after `transmitted` reached `offset`. */
static inline bool socket_peer_missed(const struct socket *socket, size_t offset) {
    return socket->transmitted - offset <= socket->unreceived;
}

/* Adds to the output and wakes the socket. Closes the socket if memory runs out. */
void socket_write(struct socket *socket, struct slice data);

/* Pauses or resumes reading. A client that hangs up is noticed even during a pause. A server's
 * hangup is not, because the data that it sent before is still needed. */
void socket_set_reading(struct socket *socket, bool is_reading);

/* For output that is delimited only by the close. From now on, any close but a completed finish
 * resets the connection, so that the peer cannot mistake a truncated body for a whole one. */
void socket_abort_unless_finished(struct socket *socket);

/* Sends the remaining output, and closes once the peer has acknowledged it. Closing sooner with
 * unread input would make the kernel reset the connection and discard the end of the reply. */
void socket_finish(struct socket *socket);

/* socket_finish times out if the peer stops reading. This variant starts that timeout only once all
 * the output has been given to the kernel. */
void socket_finish_after_flush(struct socket *socket);

/* Sends as much as the kernel accepts without blocking, then closes. */
void socket_abandon(struct socket *socket);

/* Closes now, and drops the output. */
void socket_close(struct socket *socket, int error);
