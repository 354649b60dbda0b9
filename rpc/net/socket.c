#include "rpc/net/socket.h"

#include "rpc/base/log.h"
#include "rpc/net/fd_limit.h"

#include <errno.h>
#include <event2/event.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum {
    WRITES_PER_TURN = 4, /* Full outputs to write before other sockets get their turn. */
    READS_PER_TURN = 3,  /* Lets a backend's bytes reach many clients in fewer, fuller writes. */
    VECTOR_SIZE = 128,
    LINGER_TICK_MS = 50,
    LINGER_STALLS = 200, /* Ticks without progress before a finishing socket is closed. */
    HANGUP_CHECK_MS = 250,
};

static void start_timer(struct socket *socket, struct timer *timer, int64_t delay_ms) {
    timer_start_in(timer, socket->loop, delay_ms * MILLISECOND);
}

static void set_abortive(struct socket *socket, bool is_abortive) {
    if (socket->is_abortive == is_abortive)
        return;
    socket->is_abortive = is_abortive;
    setsockopt(socket->fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = is_abortive},
               sizeof(struct linger));
}

/* Returns zero for a Unix socket, whose SIOCOUTQ counts delivered bytes that survive a close. */
static size_t count_unacknowledged(const struct socket *socket) {
    int family = 0, count = 0;
    getsockopt(socket->fd, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){sizeof family});
    if (family != AF_UNIX)
        ioctl(socket->fd, SIOCOUTQ, &count);
    return (size_t)count;
}

/* Writing. */

static bool on_record(void *argument, const uint8_t *bytes, size_t length) {
    struct socket *socket = argument;
    return buffer_add(&socket->records, (struct slice){.data = bytes, .length = length});
}

static bool is_in_handshake(const struct socket *socket) {
    return socket->tls && !tls_session_is_established(socket->tls);
}

static bool encrypt_output(struct socket *socket) {
    if (is_in_handshake(socket)) {
        if (socket->state == SOCKET_FINISHING)
            buffer_clear(&socket->output);
        return true;
    }
    while (socket->output.length) {
        uint8_t plain[TLS_RECORD_SIZE];
        size_t length = buffer_peek(&socket->output, plain, sizeof plain);
        buffer_drop(&socket->output, length);
        if (!tls_session_encrypt(socket->tls, plain, length))
            return false;
    }
    if (socket->state == SOCKET_FINISHING)
        tls_session_close(socket->tls);
    return true;
}

/* Returns true if no output is left to send. */
static bool transmit(struct socket *socket) {
    if (socket->tls && !encrypt_output(socket))
        socket_finish(socket); /* There may be an alert to send. */
    struct buffer *wire = socket->tls ? &socket->records : &socket->output;
    while (wire->length && !socket->error) {
        struct iovec vector[VECTOR_SIZE];
        struct msghdr message = {.msg_iov = vector,
                                 .msg_iovlen = buffer_gather(wire, vector, LENGTH(vector))};
        /* send is cheaper than sendmsg for a single piece. */
        ssize_t sent = message.msg_iovlen == 1
                           ? send(socket->fd, vector->iov_base, vector->iov_len, MSG_NOSIGNAL)
                           : sendmsg(socket->fd, &message, MSG_NOSIGNAL);
        if (sent >= 0) {
            buffer_drop(wire, (size_t)sent);
            socket->transmitted += (size_t)sent;
            socket->transmitted_ns = loop_recent(socket->loop);
            if (wire->length && message.msg_iovlen < LENGTH(vector))
                return false;
        } else if (errno == EAGAIN || errno == EINTR) {
            return false;
        } else {
            /* The read path closes the socket, so a reply that arrived earlier is not lost. */
            socket->error = errno;
            shutdown(socket->fd, SHUT_RD);
            socket_set_reading(socket, true);
        }
    }
    buffer_clear(wire);
    return true;
}

static void fill(struct socket *socket) {
    if (socket->state == SOCKET_OPEN && !socket_is_full(socket))
        socket->ops->on_flush(socket);
    task_cancel(&socket->fill); /* on_flush may have woken the socket again needlessly. */
}

static void on_fill(struct task *task) {
    struct socket *socket = CONTAINER_OF(task, struct socket, fill);
    fill(socket);
    if (socket->state != SOCKET_CLOSED && !socket->is_blocked)
        loop_defer_flush(socket->loop, &socket->flush);
}

static void end_output(struct socket *socket) {
    set_abortive(socket, false);
    shutdown(socket->fd, SHUT_WR);
    if (!timer_is_running(&socket->linger.timer))
        start_timer(socket, &socket->linger.timer, LINGER_TICK_MS);
}

static void on_flush(struct task *task) {
    struct socket *socket = CONTAINER_OF(task, struct socket, flush);
    for (int round = 0; round < WRITES_PER_TURN; round++) {
        bool has_more =
            socket->state == SOCKET_OPEN && socket_is_full(socket) && !is_in_handshake(socket);
        if (!transmit(socket))
            break;
        if (socket->state == SOCKET_FINISHING)
            end_output(socket);
        if (has_more)
            fill(socket);
        if (!has_more || socket->state == SOCKET_CLOSED)
            return;
    }
    socket->is_blocked = true;
    if (event_add(socket->writable, NULL) < 0)
        socket_close(socket, ENOMEM);
}

static void report_connected(struct socket *socket) {
    socket->is_connecting = false;
    socket_wake(socket);
    if (socket->ops->on_connect && socket->state == SOCKET_OPEN)
        socket->ops->on_connect(socket);
}

struct address socket_peer(const struct socket *socket) {
    struct address peer = {.length = sizeof peer.local};
    return getpeername(socket->fd, &peer.any, &peer.length) == 0 ? peer : (struct address){0};
}

static void on_writable(evutil_socket_t fd, short what, void *argument) {
    struct socket *socket = argument;
    if (socket->is_connecting && !socket->tls && socket_peer(socket).any.sa_family != AF_UNSPEC)
        report_connected(socket);
    socket->is_blocked = false;
    socket_wake(socket);
}

void socket_write(struct socket *socket, struct slice data) {
    if (socket->state != SOCKET_OPEN)
        return;
    if (buffer_add(&socket->output, data))
        socket_wake(socket);
    else
        socket_close(socket, ENOMEM);
}

/* Reading. */

static void deliver(struct socket *socket, struct slice data) {
    if (socket->is_connecting && !is_in_handshake(socket))
        report_connected(socket);
    while (data.length && socket->state == SOCKET_OPEN) {
        socket->ops->on_read(socket, &data);
        loop_run_deferred(socket->loop);
    }
}

static void decrypt(struct socket *socket, const uint8_t *records, size_t length) {
    struct slice plain;
    uint8_t *space = loop_read_space(socket->loop, &plain.chunk);
    bool is_over;
    plain.data = space;
    plain.length = tls_session_decrypt(socket->tls, records, length, space, &is_over);
    if (socket->records.length)
        socket_wake(socket);
    deliver(socket, plain);
    if (is_over) {
        socket->has_all_input = socket->is_outgoing && !socket_failure(socket);
        socket_finish(socket);
    }
}

/* A FIN acknowledges all the data that the peer received. A reset also ends reads, but does not. */
static void note_end_of_input(struct socket *socket) {
    if (!socket->tls)
        socket->has_all_input = !socket->error;
    if (!socket->error || socket->error == EPIPE)
        socket->unreceived = count_unacknowledged(socket);
}

/* Returns true if there is probably more to read. */
static bool receive(struct socket *socket) {
    /* Leaves the room that decrypting needs, even before TLS has begun. */
    enum { READ_SIZE = LOOP_READ_SIZE - TLS_RECORD_SIZE };
    struct chunk *chunk = NULL;
    uint8_t *space =
        socket->tls ? loop_scratch(socket->loop) : loop_read_space(socket->loop, &chunk);
    ssize_t length = recv(socket->fd, space, READ_SIZE, 0);
    if (length < 0 && (errno == EAGAIN || errno == EINTR))
        return false;
    if (length == 0 && socket->is_outgoing)
        note_end_of_input(socket);
    if (length == 0 && socket->state == SOCKET_FINISHING && socket_has_output(socket))
        socket_set_reading(socket, false);
    else if (length <= 0)
        socket_close(socket, length < 0 ? errno : 0);
    else if (socket->state == SOCKET_FINISHING)
        socket->linger.has_new_input = true;
    else if (socket->tls)
        decrypt(socket, space, (size_t)length);
    else
        deliver(socket, (struct slice){space, (size_t)length, chunk});
    return length == READ_SIZE && socket->state == SOCKET_OPEN && socket->is_reading;
}

static void on_readable(evutil_socket_t fd, short what, void *socket) {
    for (int round = 0; round < READS_PER_TURN && receive(socket); round++) {
    }
}

void socket_accept_tls(struct socket *socket, struct tls_context *context, struct slice hello) {
    socket->tls = tls_session_accept(context, on_record, socket);
    if (socket->tls) /* `hello` is copied, because the plaintext will overwrite it. */
        decrypt(socket, memcpy(loop_scratch(socket->loop), hello.data, hello.length), hello.length);
    else
        socket_close(socket, ENOMEM);
}

/* Polled, because libevent 2.1 does not report a reset to an event that has only EV_CLOSED. */
static void on_hangup_check(struct timer *timer) {
    struct socket *socket = CONTAINER_OF(timer, struct socket, hangup_check);
    if (poll(&(struct pollfd){.fd = socket->fd, .events = POLLRDHUP}, 1, 0) > 0)
        socket_close(socket, ECONNRESET);
    else
        start_timer(socket, timer, HANGUP_CHECK_MS);
}

void socket_set_reading(struct socket *socket, bool is_reading) {
    if (socket->state == SOCKET_CLOSED || socket->is_reading == is_reading)
        return;
    socket->is_reading = is_reading;
    timer_stop(&socket->hangup_check);
    if (!is_reading && socket->state == SOCKET_OPEN && !socket->is_outgoing)
        start_timer(socket, &socket->hangup_check, HANGUP_CHECK_MS);
    if (!is_reading)
        event_del(socket->readable);
    else if (event_add(socket->readable, NULL) < 0)
        socket_close(socket, ENOMEM);
}

/* Opening and closing. */

static void on_linger_tick(struct timer *timer) {
    struct socket *socket = CONTAINER_OF(timer, struct socket, linger.timer);
    size_t unsent = socket->output.length + socket->records.length + count_unacknowledged(socket);
    socket->linger.stalls = unsent < socket->linger.unsent ? 0 : socket->linger.stalls + 1;
    if ((unsent == 0 && !socket->linger.has_new_input) || socket->linger.stalls >= LINGER_STALLS) {
        socket_close(socket, 0);
        return;
    }
    socket->linger.unsent = unsent;
    socket->linger.has_new_input = false;
    start_timer(socket, timer, LINGER_TICK_MS);
}

void socket_abort_unless_finished(struct socket *socket) {
    if (socket->state == SOCKET_OPEN)
        set_abortive(socket, true);
}

void socket_finish_after_flush(struct socket *socket) {
    if (socket->state != SOCKET_OPEN)
        return;
    socket->state = SOCKET_FINISHING;
    socket_wake(socket);
    socket_set_reading(socket, true);
}

void socket_finish(struct socket *socket) {
    if (socket->state != SOCKET_OPEN)
        return;
    start_timer(socket, &socket->linger.timer, LINGER_TICK_MS);
    socket_finish_after_flush(socket);
}

void socket_abandon(struct socket *socket) {
    if (socket->state != SOCKET_CLOSED)
        transmit(socket);
    socket_close(socket, ECONNABORTED);
}

static void on_closure(struct task *task) {
    struct socket *socket = CONTAINER_OF(task, struct socket, closure);
    if (socket->readable)
        event_free(socket->readable);
    if (socket->writable)
        event_free(socket->writable);
    if (socket->fd >= 0)
        close(socket->fd);
    buffer_clear(&socket->output);
    buffer_clear(&socket->records);
    struct tls_session *tls = socket->tls; /* For socket_failure; on_close may free the socket. */
    socket->ops->on_close(socket);
    tls_session_free(tls);
}

void socket_close(struct socket *socket, int error) {
    if (socket->state == SOCKET_CLOSED)
        return;
    socket->state = SOCKET_CLOSED;
    if (!socket->error)
        socket->error = error;
    if (socket->readable)
        event_del(socket->readable);
    if (socket->writable)
        event_del(socket->writable);
    task_cancel(&socket->fill);
    task_cancel(&socket->flush);
    timer_stop(&socket->hangup_check);
    timer_stop(&socket->linger.timer);
    /* A flush task, so that loop_run_deferred never frees a socket. */
    loop_defer_flush(socket->loop, &socket->closure);
}

/* On a Unix socket these options fail or do nothing, which is harmless. */
void socket_set_options(int fd) {
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
}

/* A negative `fd` is a failure, with its cause in errno. */
void socket_init(struct socket *socket, const struct socket_ops *ops, struct loop *loop, int fd) {
    *socket = (struct socket){.ops = ops,
                              .loop = loop,
                              .fd = fd,
                              .output.is_unbudgeted = true,
                              .records.is_unbudgeted = true,
                              .fill.run = on_fill,
                              .flush.run = on_flush,
                              .closure.run = on_closure,
                              .hangup_check.on_due = on_hangup_check,
                              .linger.timer.on_due = on_linger_tick};
    if (fd < 0) {
        socket_close(socket, errno);
        return;
    }
    socket->readable = event_new(loop_base(loop), fd, EV_READ | EV_PERSIST, on_readable, socket);
    socket->writable = event_new(loop_base(loop), fd, EV_WRITE, on_writable, socket);
    if (socket->readable && socket->writable)
        socket_set_reading(socket, true);
    else
        socket_close(socket, ENOMEM);
}

/* A failure to connect is reported like any other, by the first read or write. */
void socket_connect(struct socket *out, const struct socket_ops *ops, struct loop *loop,
                    const struct dial *dial) {
    const struct address *address = &dial->address;
    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    fd_limit_check(fd);
    if (fd >= 0 && connect(fd, &address->any, address->length) < 0 && errno != EINPROGRESS) {
        int error = errno;
        close(fd);
        fd = -1;
        errno = error;
    }
    socket_init(out, ops, loop, fd);
    if (out->state != SOCKET_OPEN)
        return;
    socket_set_options(fd);
    out->is_outgoing = out->is_connecting = out->is_blocked = true;
    if (dial->tls)
        out->tls =
            tls_session_connect(dial->tls, dial->server_name, dial->is_http1, on_record, out);
    if ((dial->tls && !out->tls) || event_add(out->writable, NULL) < 0)
        socket_close(out, ENOMEM);
}

const char *socket_failure(const struct socket *socket) {
    bool has_peer_left = !socket->error || socket->error == ECONNRESET || socket->error == EPIPE;
    const char *cause = socket->tls ? tls_session_failure(socket->tls, has_peer_left) : NULL;
    return cause || !socket->error ? cause : errno_text(socket->error);
}
