#include "gateway/server/upgrade/handover.h"

#include "gateway/server/notify.h"
#include "gateway/server/upgrade/protocol.h"
#include "rpc/base/environment.h"
#include "rpc/base/log.h"

#include <errno.h>
#include <event2/event.h>
#include <signal.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/wait.h>
#include <unistd.h>

/* How long the new process may make no progress. Its start can wait 30 s for a listener's name. */
enum { TIMEOUT_S = 60 };

static void finish(struct handover *handover) {
    object_sender_stop(&handover->objects);
    timer_stop(&handover->timeout);
    if (handover->readable)
        event_free(handover->readable);
    if (handover->fd >= 0)
        close(handover->fd);
    if (handover->offer)
        explicit_bzero(handover->offer->ticket_keys, sizeof handover->offer->ticket_keys);
    free(handover->offer);
    handover->offer = NULL;
    handover->readable = NULL;
    handover->ledger->awaits_successor = false;
    handover->state = HANDOVER_IDLE;
}

/* Returns the wait status. SIGKILL does not change that of a process that is already exiting. */
static int end_child(struct handover *handover) {
    int status = 0;
    if (handover->child) {
        kill(handover->child, SIGKILL);
        while (waitpid(handover->child, &status, 0) < 0 && errno == EINTR) {
        }
    }
    handover->child = 0;
    return status;
}

PRINTF_LIKE(2) static void fail(struct handover *handover, const char *format, ...) {
    char cause[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    end_child(handover);
    finish(handover);
    engine_seal_objects(handover->engine, false);
    notify_service_manager("STATUS=the upgrade failed: %.*s", (int)strcspn(cause, "\n"), cause);
    log_line("the upgrade failed: %s", cause);
}

static void fail_on_exit(struct handover *handover) {
    int status = end_child(handover);
    if (WIFSIGNALED(status))
        fail(handover, "the new process was ended by signal %d", WTERMSIG(status));
    else
        fail(handover, "the new process exited with status %d", WEXITSTATUS(status));
}

static void on_timeout(struct timer *timer) {
    fail(CONTAINER_OF(timer, struct handover, timeout), "the new process did not answer for %d s",
         TIMEOUT_S);
}

static void restart_timeout(struct handover *handover) {
    handover->timeout.on_due = on_timeout;
    timer_start_in(&handover->timeout, handover->loop, TIMEOUT_S * SECOND);
}

static void on_objects_progress(struct object_sender *sender) {
    restart_timeout(CONTAINER_OF(sender, struct handover, objects));
}

static void on_objects_sent(struct object_sender *sender, const struct status *status) {
    struct handover *handover = CONTAINER_OF(sender, struct handover, objects);
    if (status->code == RPC_OK)
        handover->state = HANDOVER_SENT;
    else
        fail(handover, "%s", status_message(status).data);
}

static void send_objects(struct handover *handover) {
    handover->state = HANDOVER_SENDING;
    engine_seal_objects(handover->engine, true);
    handover->objects = (struct object_sender){.loop = handover->loop,
                                               .engine = handover->engine,
                                               .on_progress = on_objects_progress,
                                               .on_done = on_objects_sent};
    object_sender_start(&handover->objects, handover->fd);
}

/* The new process is never waited for. If it dies during the drain, the service manager inherits it
 * when this process exits, and so learns of its death. */
static void commit(struct handover *handover) {
    pid_t successor = handover->offer->pid;
    if (send(handover->fd, &(char){UPGRADE_COMMIT}, 1, MSG_NOSIGNAL) < 0) {
        fail_on_exit(handover);
        return;
    }
    notify_service_manager("MAINPID=%d\nREADY=1\nSTATUS=serving", successor);
    listeners_hand_over(handover->listeners, handover->offer->sockets);
    if (handover->objects.sent_count)
        log_line("objects carried over: %zu", handover->objects.sent_count);
    finish(handover);
    handover->on_replaced(handover, successor);
}

static void on_readable(evutil_socket_t fd, short what, void *argument) {
    struct handover *handover = argument;
    bool is_answer = handover->state == HANDOVER_STARTING;
    char byte = 0;
    size_t size = is_answer ? upgrade_offer_size(handover->offer) : sizeof byte;
    ssize_t length = recv(fd, is_answer ? (void *)handover->offer : &byte, size, MSG_TRUNC);
    if (length < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (length <= 0)
        fail_on_exit(handover);
    else if ((size_t)length == size && is_answer && handover->offer->pid > 0)
        send_objects(handover);
    else if ((size_t)length == size && handover->state == HANDOVER_SENT && byte == UPGRADE_READY)
        commit(handover);
    else
        fail(handover, "the new process sent an unexpected message");
}

/* Starting the new process. */

/* This is the path as it was given to exec, so a symbolic link in it is followed afresh. */
static const char *binary_path(void) {
    return (const char *)getauxval(AT_EXECFN); // NOLINT(performance-no-int-to-ptr)
}

/* Returns the environment plus `variable`. The caller frees only the array. */
static char **environment_with(char *variable) {
    char **inherited = environment_at_start();
    size_t count = 0;
    while (inherited[count])
        count++;
    char **environment = calloc(count + 2, sizeof(char *));
    if (environment) {
        environment[0] = variable;
        memcpy(environment + 1, inherited, count * sizeof(char *));
    }
    return environment;
}

/* Duplicating a descriptor onto itself makes the child keep it. */
static int inherit(posix_spawn_file_actions_t *actions, int fd) {
    return posix_spawn_file_actions_adddup2(actions, fd, fd);
}

/* Returns zero or an errno value. The child inherits the blocked signals too, so one that it gets
 * early waits until it is ready. */
static int spawn(struct handover *handover, int child_fd) {
    const struct upgrade_offer *offer = handover->offer;
    char variable[sizeof UPGRADE_VARIABLE + NUMBER_TEXT_SIZE];
    snprintf(variable, sizeof variable, UPGRADE_VARIABLE "=%d", child_fd);
    char **environment = environment_with(variable);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int error = environment ? inherit(&actions, child_fd) : ENOMEM;
    if (!error)
        error = inherit(&actions, offer->ledger_fd);
    for (size_t i = 0; i < offer->socket_count && !error; i++)
        error = inherit(&actions, offer->sockets[i].fd);
    pid_t child = 0;
    if (!error)
        error =
            posix_spawn(&child, binary_path(), &actions, NULL, handover->arguments, environment);
    handover->child = error ? 0 : child;
    posix_spawn_file_actions_destroy(&actions);
    free(environment);
    return error;
}

/* Returns zero or an errno value. The offer waits in the socket until the child reads it. */
static int offer_and_spawn(struct handover *handover) {
    struct upgrade_offer *offer = handover->offer = calloc(1, sizeof *offer);
    int ends[2];
    if (!offer || !slot_ledger_open(handover->ledger) ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0)
        return errno;
    handover->fd = ends[0];
    handover->readable =
        event_new(loop_base(handover->loop), ends[0], EV_READ | EV_PERSIST, on_readable, handover);
    offer->version = UPGRADE_VERSION;
    offer->ledger_fd = handover->ledger->fd;
    offer->socket_count = (uint32_t)handover->listeners->all.length;
    listeners_describe(handover->listeners, offer->sockets);
    tls_tickets_export(offer->ticket_keys);
    int error = !handover->readable || event_add(handover->readable, NULL) < 0 ? ENOMEM
                : send(ends[0], offer, upgrade_offer_size(offer), MSG_NOSIGNAL) < 0
                    ? errno
                    : spawn(handover, ends[1]);
    close(ends[1]);
    return error;
}

void handover_start(struct handover *handover) {
    CHECK(handover->state == HANDOVER_IDLE);
    handover->state = HANDOVER_STARTING;
    handover->fd = -1;
    handover->ledger->awaits_successor = true;
    int error = 0;
    if (getpid() == 1) {
        fail(handover, "this is process 1, whose exit would end the container; replace the "
                       "container instead");
    } else if (handover->listeners->all.length > UPGRADE_MAX_SOCKETS) {
        fail(handover, "there are more than %d listening sockets", UPGRADE_MAX_SOCKETS);
    } else if ((error = offer_and_spawn(handover))) {
        fail(handover, "cannot start %s: %s", binary_path(), errno_text(error));
    } else {
        restart_timeout(handover);
        notify_service_manager("STATUS=upgrading");
        log_line("upgrading: started %s as process %d", binary_path(), handover->child);
    }
}

void handover_cancel(struct handover *handover) {
    if (handover_is_under_way(handover))
        fail(handover, "the gateway is stopping");
}
