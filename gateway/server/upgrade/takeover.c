#include "gateway/server/upgrade/takeover.h"

#include "gateway/server/upgrade/protocol.h"
#include "rpc/base/log.h"

#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

static bool fail(const char *cause) {
    log_line("cannot take over from the old process: %s", cause);
    return false;
}

static void close_on_exec(int fd) {
    fcntl(fd, F_SETFD, FD_CLOEXEC);
}

void takeover_init(struct takeover *takeover) {
    const char *value = getenv(UPGRADE_VARIABLE); // NOLINT(concurrency-mt-unsafe): one thread.
    uint64_t fd;
    *takeover = (struct takeover){
        .fd = value && text_to_number(text_of(value), INT_MAX, &fd) ? (int)fd : -1};
    unsetenv(UPGRADE_VARIABLE); // NOLINT(concurrency-mt-unsafe)
}

bool takeover_begin(struct takeover *takeover, struct gateway *gateway) {
    if (takeover->fd < 0)
        return true;
    close_on_exec(takeover->fd);
    struct upgrade_offer *offer = takeover->offer = calloc(1, sizeof *offer);
    ssize_t length = offer ? recv(takeover->fd, offer, sizeof *offer, MSG_DONTWAIT) : -1;
    if (length < 0)
        return fail(errno_text(errno));
    if (offer->version != UPGRADE_VERSION || (size_t)length != upgrade_offer_size(offer))
        return fail("its release hands over in another way; restart the gateway instead");
    close_on_exec(offer->ledger_fd);
    for (size_t i = 0; i < offer->socket_count; i++)
        close_on_exec(offer->sockets[i].fd);
    gateway->listeners.is_on_hold = true;
    gateway->listeners.inherited = offer->sockets;
    gateway->listeners.inherited_count = offer->socket_count;
    tls_tickets_import(offer->ticket_keys);
    explicit_bzero(offer->ticket_keys, sizeof offer->ticket_keys);
    return slot_ledger_join(&gateway->ledger, offer->ledger_fd) ||
           fail(errno == EUSERS ? "too many older processes are still draining"
                                : errno_text(errno));
}

/* Messages. */

static bool send_message(const struct takeover *takeover, const void *message, size_t size) {
    return send(takeover->fd, message, size, MSG_NOSIGNAL) >= 0 || fail(errno_text(errno));
}

static void wake_up(evutil_socket_t fd, short what, void *argument) {}

/* Turns the loop while it waits, so that health checks run and SIGTERM is noticed. */
static bool receive(const struct takeover *takeover, struct gateway *gateway, void *message,
                    size_t size) {
    struct event *readable = NULL;
    ssize_t length;
    while ((length = recv(takeover->fd, message, size, MSG_TRUNC)) < 0 && errno == EAGAIN &&
           gateway->state == GATEWAY_SERVING) {
        if (!readable)
            readable = event_new(loop_base(gateway->loop), takeover->fd, EV_READ, wake_up, NULL);
        if (!readable || event_add(readable, NULL) < 0)
            break;
        loop_turn(gateway->loop, true);
    }
    if (readable)
        event_free(readable);
    return (size_t)length == size || fail("the handover was broken off");
}

/* Objects. */

struct reservation {
    struct job_owner owner;
    bool is_done;
    struct status status;
};

static void on_reserved(struct job_owner *owner, struct status *status) {
    struct reservation *reservation = CONTAINER_OF(owner, struct reservation, owner);
    reservation->is_done = true;
    reservation->status = status_take(status);
}

/* Makes room for the object, and sets `*bytes` to that room. */
static struct status reserve(struct job *job, struct loop *loop, const struct upgrade_object *head,
                             void **bytes) {
    struct reservation reservation = {.owner.on_done = on_reserved};
    job_store_as(job, (struct text){head->name, strnlen(head->name, sizeof head->name)});
    job_set_write_options(
        job, &(struct write_options){head->layout, head->first_id, head->is_evictable});
    job_start(job, &reservation.owner);
    while (!reservation.is_done)
        loop_turn(loop, true);
    if (reservation.status.code != RPC_OK)
        return reservation.status;
    return job_write(job, head->layout.size, bytes);
}

static bool receive_object(const struct takeover *takeover, struct gateway *gateway,
                           const struct upgrade_object *head) {
    void *bytes = NULL;
    struct job *job = job_new(gateway->engine, gateway->loop, JOB_WRITE);
    struct status status = job ? reserve(job, gateway->loop, head, &bytes) : status_no_memory();
    bool is_ok = status.code == RPC_OK;
    for (size_t at = 0; at < head->layout.size && is_ok; at += UPGRADE_CHUNK_SIZE)
        is_ok = receive(takeover, gateway, (char *)bytes + at,
                        size_min(head->layout.size - at, UPGRADE_CHUNK_SIZE));
    if (is_ok)
        status = job_commit(job);
    if (status.code != RPC_OK) {
        log_line("cannot take over the object \"%.*s\": %s", OBJECT_NAME_SIZE, head->name,
                 status_message(&status).data);
        is_ok = false;
    }
    status_fini(&status);
    job_release(job, &(struct status){.code = RPC_CANCELLED});
    return is_ok;
}

static bool receive_objects(const struct takeover *takeover, struct gateway *gateway) {
    for (struct upgrade_object head; receive(takeover, gateway, &head, sizeof head);) {
        if (!head.name[0])
            return true;
        if (!receive_object(takeover, gateway, &head))
            break;
    }
    return false;
}

/* Health checks. */

enum { HEALTH_CHECK_WAIT_MS = 1000, POLL_MS = 2 };

static void on_poll(struct timer *timer) {}

/* Until its first check, an endpoint that the old process knows to be down would get calls. */
static void await_health_checks(struct gateway *gateway) {
    struct timer poll = {.on_due = on_poll};
    for (int64_t end_ns = loop_after(gateway->loop, HEALTH_CHECK_WAIT_MS * MILLISECOND);
         !discovery_has_checked_health(&gateway->discovery) && loop_now(gateway->loop) < end_ns;) {
        timer_start_in(&poll, gateway->loop, POLL_MS * MILLISECOND);
        loop_turn(gateway->loop, true);
    }
    timer_stop(&poll);
}

/* After a failure the socket stays open until the process exits. The old process takes its closing
 * to mean that this one has logged everything, and can be killed. */
bool takeover_complete(struct takeover *takeover, struct gateway *gateway) {
    struct upgrade_offer *offer = takeover->offer;
    if (!offer)
        return true;
    await_health_checks(gateway);
    offer->pid = getpid();
    char commit;
    if (!send_message(takeover, offer, upgrade_offer_size(offer)) ||
        !receive_objects(takeover, gateway) || !send_message(takeover, &(char){UPGRADE_READY}, 1) ||
        !receive(takeover, gateway, &commit, sizeof commit))
        return false;
    listeners_start(&gateway->listeners);
    close(takeover->fd);
    for (size_t i = 0; i < offer->socket_count; i++)
        if (!offer->sockets[i].is_kept)
            close(offer->sockets[i].fd);
    return true;
}

void takeover_fini(struct takeover *takeover, struct gateway *gateway) {
    gateway->listeners.inherited = NULL;
    gateway->listeners.inherited_count = 0;
    free(takeover->offer);
}
