#include "gateway/server/listener.h"

#include "rpc/base/log.h"
#include "rpc/net/fd_limit.h"

#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <netdb.h>
#include <stdlib.h>
#include <unistd.h>

enum { BACKLOG = 4096, ACCEPTS_PER_TURN = 64, PAUSE_MS = 100, ADMIN_FDS = 8 };

struct listener {
    struct link link;
    struct listeners *owner;
    struct address wanted, address; /* These differ if the kernel chose the port. */
    int fd;
    bool owns_address, has_logged_failure;
    struct event *readable;
    struct timer pause;
    int reserved[ADMIN_FDS]; /* Duplicates of `fd`, closed when accept needs a free number. */
    size_t reserved_count;
    struct listener_generation *generation;
    struct tls_context *tls;
    const struct listener_config *next_config; /* During an update: NULL if it is being removed. */
    struct listener_generation *next_generation; /* During an update: NULL if it is unchanged. */
};

static struct listener_generation *listener_generation_new(const struct listener_config *config,
                                                           bool is_admin) {
    size_t count = config->proxies.range_count;
    struct listener_generation *generation =
        malloc(sizeof *generation + count * sizeof *generation->ranges);
    if (!generation)
        return NULL;
    *generation = (struct listener_generation){
        .references = 1, .is_admin = is_admin, .proxies = config->proxies};
    for (size_t i = 0; i < count; i++)
        generation->ranges[i] = config->proxies.ranges[i];
    generation->proxies.ranges = generation->ranges;
    return generation;
}

struct listener_generation *listener_generation_retain(struct listener_generation *generation) {
    atomic_fetch_add(&generation->references, 1);
    return generation;
}

void listener_generation_release(struct listener_generation *generation) {
    if (generation && atomic_fetch_sub(&generation->references, 1) == 1)
        free(generation);
}

static struct listener *listener_of(struct link *link) {
    return CONTAINER_OF(link, struct listener, link);
}

/* Accepting. */

/* Returns false if accepting should pause. */
static bool accept_some(struct listener *listener, int most, bool may_pause) {
    struct listeners *owner = listener->owner;
    while (most--) {
        int fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        bool is_near_limit = fd_limit_check(fd) && !listener->generation->is_admin;
        if (fd >= 0) {
            listener->has_logged_failure = false;
            bool wants_more =
                owner->on_accept(owner->argument, fd, listener->generation, listener->tls);
            if (may_pause && (is_near_limit || !wants_more))
                return false;
        } else if (errno == EAGAIN) {
            return true;
        } else if (errno == EMFILE && listener->reserved_count) {
            close(listener->reserved[--listener->reserved_count]);
        } else if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
            if (!listener->has_logged_failure)
                log_line("cannot accept a connection: %s", errno_text(errno));
            listener->has_logged_failure = true;
            return false; /* The socket stays readable, so the loop would spin. */
        }
    }
    return true;
}

static void on_readable(evutil_socket_t fd, short what, void *argument) {
    struct listener *listener = argument;
    if (accept_some(listener, ACCEPTS_PER_TURN, true))
        return;
    event_del(listener->readable);
    timer_start_in(&listener->pause, listener->owner->loop, PAUSE_MS * MILLISECOND);
}

static void on_pause_over(struct timer *timer) {
    event_add(CONTAINER_OF(timer, struct listener, pause)->readable, NULL);
}

void listeners_start(struct listeners *listeners) {
    listeners->is_on_hold = false;
    LIST_EACH (link, &listeners->all) {
        listener_of(link)->owns_address = true;
        timer_start_in(&listener_of(link)->pause, listeners->loop, 0);
    }
}

void listeners_resume(struct listeners *listeners) {
    LIST_EACH (link, &listeners->all)
        if (timer_is_running(&listener_of(link)->pause))
            timer_start_in(&listener_of(link)->pause, listeners->loop, 0);
}

static void reserve_fds(struct listener *listener) {
    for (int fd; listener->generation->is_admin && listener->reserved_count < ADMIN_FDS &&
                 (fd = fcntl(listener->fd, F_DUPFD_CLOEXEC, 0)) >= 0;)
        listener->reserved[listener->reserved_count++] = fd;
}

void listeners_reserve_fds(struct listeners *listeners) {
    LIST_EACH (link, &listeners->all)
        reserve_fds(listener_of(link));
}

/* Opening and closing. */

static void listener_free(struct listener *listener) {
    link_remove(&listener->link);
    timer_stop(&listener->pause);
    if (listener->readable)
        event_free(listener->readable);
    if (listener->owns_address && listener->address.any.sa_family == AF_UNIX)
        unlink(listener->address.local.sun_path);
    if (listener->fd >= 0)
        close(listener->fd);
    while (listener->reserved_count)
        close(listener->reserved[--listener->reserved_count]);
    listener_generation_release(listener->generation);
    listener_generation_release(listener->next_generation);
    tls_context_release(listener->tls);
    free(listener);
}

void listeners_drain(struct listeners *listeners) {
    LIST_EACH (link, &listeners->all) {
        if (listener_of(link)->generation->is_admin)
            continue;
        accept_some(listener_of(link), BACKLOG, false);
        listener_free(listener_of(link));
    }
}

void listeners_describe(struct listeners *listeners, struct listening_socket *out) {
    LIST_EACH (link, &listeners->all) {
        const struct listener *listener = listener_of(link);
        *out++ = (struct listening_socket){listener->wanted, listener->fd,
                                           .is_admin = listener->generation->is_admin};
    }
}

void listeners_hand_over(struct listeners *listeners, const struct listening_socket *sockets) {
    LIST_EACH (link, &listeners->all) {
        if (sockets++->is_kept)
            listener_of(link)->owns_address = false;
        else
            accept_some(listener_of(link), BACKLOG, false);
        listener_free(listener_of(link));
    }
}

void listeners_close(struct listeners *listeners) {
    LIST_EACH (link, &listeners->all)
        listener_free(listener_of(link));
}

/* Removes a socket file that a dead process left. Any other file at the path is left alone. */
static void remove_stale_socket(const struct address *address) {
    struct stat file;
    if (lstat(address->local.sun_path, &file) < 0 || !S_ISSOCK(file.st_mode))
        return;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return;
    if (connect(fd, &address->any, address->length) < 0 && errno == ECONNREFUSED)
        unlink(address->local.sun_path);
    close(fd);
}

/* A listener on [::] accepts IPv4 clients too, unless another listener has the same port. */
static bool is_port_shared(const struct config *config, uint16_t port) {
    size_t users = 0;
    for (size_t i = 0; i < config->listeners.count; i++)
        users += config->listeners.at[i].address.location.port == port;
    return port && users > 1;
}

static bool inherit_socket(struct listener *listener) {
    for (size_t i = 0; i < listener->owner->inherited_count; i++) {
        struct listening_socket *inherited = &listener->owner->inherited[i];
        if (!inherited->is_kept && inherited->is_admin == listener->generation->is_admin &&
            address_equals(&inherited->wanted, &listener->wanted)) {
            inherited->is_kept = true;
            listener->fd = inherited->fd;
            return true;
        }
    }
    return false;
}

static bool bind_socket(struct listener *listener, bool is_ipv6_only) {
    const struct address *address = &listener->wanted;
    listener->fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener->fd < 0)
        return false;
    setsockopt(listener->fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    socket_set_options(listener->fd);
    if (address->any.sa_family == AF_INET6)
        setsockopt(listener->fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){is_ipv6_only}, sizeof(int));
    if (address->any.sa_family == AF_UNIX)
        remove_stale_socket(address);
    listener->owns_address = bind(listener->fd, &address->any, address->length) == 0;
    return listener->owns_address && listen(listener->fd, BACKLOG) == 0;
}

static bool open_socket(struct listener *listener, bool is_ipv6_only) {
    if ((!inherit_socket(listener) && !bind_socket(listener, is_ipv6_only)) ||
        getsockname(listener->fd, &listener->address.any, &listener->address.length) < 0)
        return false;
    listener->readable = event_new(loop_base(listener->owner->loop), listener->fd,
                                   EV_READ | EV_PERSIST, on_readable, listener);
    return listener->readable &&
           (listener->owner->is_on_hold || event_add(listener->readable, NULL) == 0);
}

/* Updating. Every socket is found or opened before any existing listener changes. */

struct update {
    struct listeners *listeners;
    const struct config *config;
    const struct listener_names *names;
    struct list opened;
};

static bool keep(struct listener *listener, const struct listener_config *config) {
    listener->next_config = config;
    if (tls_context_trust_equals(listener->tls, config->tls) &&
        trusted_proxies_equal(&listener->generation->proxies, &config->proxies))
        return true;
    listener->next_generation = listener_generation_new(config, listener->generation->is_admin);
    return listener->next_generation != NULL;
}

/* Keeps or opens the socket for `address`. Returns false on failure, with the cause in errno. */
static bool listen_on(struct update *update, const struct listener_config *config,
                      struct address address) {
    bool is_admin = config == &update->config->admin;
    LIST_EACH (link, &update->listeners->all) {
        if (!listener_of(link)->next_config &&
            listener_of(link)->generation->is_admin == is_admin &&
            address_equals(&listener_of(link)->wanted, &address))
            return keep(listener_of(link), config);
    }
    struct listener *listener = malloc(sizeof *listener);
    if (!listener)
        return false;
    *listener = (struct listener){.owner = update->listeners,
                                  .wanted = address,
                                  .address = address,
                                  .fd = -1,
                                  .pause.on_due = on_pause_over,
                                  .generation = listener_generation_new(config, is_admin),
                                  .next_config = config};
    if (listener->generation &&
        open_socket(listener, is_port_shared(update->config, config->address.location.port))) {
        list_append(&update->opened, &listener->link);
        return true;
    }
    int error = errno;
    listener_free(listener);
    errno = error;
    return false;
}

/* Listens on each address of a host name. Returns the cause of a failure, or NULL on success. */
static const char *listen_on_name(struct update *update, const struct listener_config *config) {
    const struct location *location = &config->address.location;
    const struct addrinfo *found;
    const char *failure = listener_names_find(update->names, location->host, &found);
    if (failure)
        return failure;
    bool is_listening = false, is_blocked = false;
    for (const struct addrinfo *info = found; info && !is_blocked; info = info->ai_next) {
        if (listen_on(update, config, address_with_port(info->ai_addr, location->port))) {
            is_listening = true;
            continue;
        }
        /* localhost often lists ::1 on a machine that has no IPv6. */
        is_blocked = errno != EADDRNOTAVAIL && errno != EAFNOSUPPORT;
        failure = errno_text(errno);
    }
    return is_listening && !is_blocked ? NULL : failure;
}

/* Returns false after logging a failure. */
static bool open_or_keep(struct update *update, const struct listener_config *config) {
    const char *path = update->config->path;
    const struct location *location = &config->address.location;
    const char *failure = location->host.data ? listen_on_name(update, config)
                          : listen_on(update, config, location->address) ? NULL
                                                                         : errno_text(errno);
    if (failure && path)
        log_line("%s:%u: cannot listen on %s: %s", path, config->item.line, config->address.text,
                 failure);
    else if (failure)
        log_line("cannot listen on %s: %s", config->address.text, failure);
    return !failure;
}

static void log_listener(const struct listener *listener, const char *what) {
    char text[ADDRESS_TEXT_SIZE];
    log_line("%s %s%s", what, address_format(&listener->address, text),
             listener->tls ? " with TLS" : "");
}

static void retire(struct listener *listener) {
    accept_some(listener, BACKLOG, false);
    listener->generation->is_closed = true;
    log_listener(listener, listener->generation->is_admin ? "closed the admin address"
                                                          : "closed the listener at");
    listener_free(listener);
}

static void reconfigure(struct listener *listener) {
    if (listener->next_generation) {
        listener->generation->is_closed = true;
        listener_generation_release(listener->generation);
        listener->generation = listener->next_generation;
        listener->next_generation = NULL;
    }
    tls_context_release(listener->tls);
    listener->tls = tls_context_retain(listener->next_config->tls);
}

bool listeners_update(struct listeners *listeners, const struct config *config,
                      const struct listener_names *names) {
    struct update update = {.listeners = listeners, .config = config, .names = names};
    LIST_EACH (link, &listeners->all) {
        listener_generation_release(listener_of(link)->next_generation); /* From a failed update. */
        listener_of(link)->next_generation = NULL;
        listener_of(link)->next_config = NULL;
    }
    bool is_ok = !config->admin.address.text || open_or_keep(&update, &config->admin);
    for (size_t i = 0; i < config->listeners.count && is_ok; i++)
        is_ok = open_or_keep(&update, &config->listeners.at[i]);
    if (!is_ok) {
        LIST_EACH (link, &update.opened)
            listener_free(listener_of(link));
        return false;
    }
    LIST_EACH (link, &listeners->all)
        (listener_of(link)->next_config ? reconfigure : retire)(listener_of(link));
    for (struct link *link; (link = list_shift(&update.opened));) {
        struct listener *listener = listener_of(link);
        listener->tls = tls_context_retain(listener->next_config->tls);
        list_append(&listeners->all, link);
        reserve_fds(listener);
        log_listener(listener, listener->generation->is_admin ? "admin on" : "listening on");
    }
    return true;
}
