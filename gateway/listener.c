#include "gateway/listener.h"

#include "rpc/base/log.h"

#include <errno.h>
#include <event2/event.h>
#include <netdb.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { BACKLOG = 4096, ACCEPTS_PER_TURN = 64, PAUSE_MS = 100 };

struct listeners {
    struct loop *loop;
    const struct config *config;
    listener_accept_fn *on_accept;
    void *argument;
    struct list all;
};

struct listener {
    struct link link;
    struct listeners *owner;
    struct tls_context *tls;
    struct address address;
    int fd;
    bool is_bound, is_starved;
    struct event *readable;
    struct timer pause;
};

static void accept_some(struct listener *listener, int most) {
    struct listeners *owner = listener->owner;
    while (most--) {
        int fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0) {
            listener->is_starved = false;
            owner->on_accept(owner->argument, fd, listener->tls);
        } else if (errno == EAGAIN) {
            return;
        } else if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
            /* The socket stays readable, so without a pause the loop would spin. */
            if (!listener->is_starved)
                log_line("cannot accept a connection: %s", errno_text(errno));
            listener->is_starved = true;
            event_del(listener->readable);
            timer_start(&listener->pause, owner->loop,
                        loop_after(owner->loop, PAUSE_MS * MILLISECOND));
            return;
        }
    }
}

static void on_readable(evutil_socket_t fd, short what, void *listener) {
    accept_some(listener, ACCEPTS_PER_TURN);
}

static void on_pause_over(struct timer *timer) {
    event_add(CONTAINER_OF(timer, struct listener, pause)->readable, NULL);
}

/* Removes the socket file of a process that has died; anything else there is left alone. */
static void remove_stale_socket(const struct address *address) {
    struct stat file;
    if (lstat(address->local.sun_path, &file) < 0 || !S_ISSOCK(file.st_mode))
        return;
    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return;
    if (connect(probe, &address->any, address->length) < 0 && errno == ECONNREFUSED)
        unlink(address->local.sun_path);
    close(probe);
}

/* [::] takes IPv4 clients too, unless another listener has the same port. */
static bool is_port_shared(const struct config *config, uint16_t port) {
    size_t users = 0;
    for (size_t i = 0; i < config->listeners.count; i++)
        users += config->listeners.at[i].address.location.port == port;
    return port && users > 1;
}

/* False with the cause in errno. */
static bool listen_on(struct listeners *owner, const struct listener_config *config,
                      struct address address) {
    struct listener *listener = malloc(sizeof *listener);
    if (!listener)
        return false;
    *listener = (struct listener){
        .owner = owner,
        .tls = config->tls.context,
        .address = address,
        .fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0),
        .pause.on_due = on_pause_over};
    list_append(&owner->all, &listener->link);
    if (listener->fd < 0)
        return false;
    setsockopt(listener->fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (address.any.sa_family == AF_INET6)
        setsockopt(listener->fd, IPPROTO_IPV6, IPV6_V6ONLY,
                   &(int){is_port_shared(owner->config, config->address.location.port)},
                   sizeof(int));
    if (address.any.sa_family == AF_UNIX)
        remove_stale_socket(&address);
    listener->is_bound = bind(listener->fd, &address.any, address.length) == 0;
    if (!listener->is_bound || listen(listener->fd, BACKLOG) < 0 ||
        getsockname(listener->fd, &listener->address.any, &listener->address.length) < 0)
        return false;
    listener->readable = event_new(loop_base(owner->loop), listener->fd, EV_READ | EV_PERSIST,
                                   on_readable, listener);
    return listener->readable && event_add(listener->readable, NULL) == 0;
}

/* Listens on each address of a name. Returns NULL, or the cause of a failure. */
static const char *listen_on_name(struct listeners *owner, const struct listener_config *config) {
    const struct location *location = &config->address.location;
    char name[NI_MAXHOST];
    snprintf(name, sizeof name, "%.*s", TEXT_ARGS(location->host));
    struct addrinfo *found, hints = {.ai_socktype = SOCK_STREAM};
    int result = getaddrinfo(name, NULL, &hints, &found);
    if (result != 0)
        return gai_strerror(result);
    const char *failure = NULL;
    bool is_listening = false, is_blocked = false;
    for (const struct addrinfo *one = found; one && !is_blocked; one = one->ai_next) {
        if (listen_on(owner, config, address_with_port(one->ai_addr, location->port))) {
            is_listening = true;
            continue;
        }
        /* localhost often lists ::1 on a machine that has no IPv6. */
        is_blocked = errno != EADDRNOTAVAIL && errno != EAFNOSUPPORT;
        failure = errno_text(errno);
    }
    freeaddrinfo(found);
    return is_listening && !is_blocked ? NULL : failure;
}

struct listeners *listeners_open(struct loop *loop, const struct config *config,
                                 listener_accept_fn *on_accept, void *argument) {
    struct listeners *listeners = malloc(sizeof *listeners);
    if (!listeners)
        return NULL;
    *listeners = (struct listeners){loop, config, on_accept, argument, {0}};
    for (size_t i = 0; i < config->listeners.count; i++) {
        const struct listener_config *one = &config->listeners.at[i];
        const struct location *location = &one->address.location;
        const char *failure = location->host.data ? listen_on_name(listeners, one)
                              : listen_on(listeners, one, location->address) ? NULL
                                                                             : errno_text(errno);
        if (!failure)
            continue;
        if (config->path)
            log_line("%s:%u: cannot listen on %s: %s", config->path, one->item.line,
                     one->address.text, failure);
        else
            log_line("cannot listen on %s: %s", one->address.text, failure);
        listeners_close(listeners);
        return NULL;
    }
    LIST_EACH (link, &listeners->all) {
        const struct listener *listener = CONTAINER_OF(link, struct listener, link);
        char text[ADDRESS_TEXT_SIZE];
        if (listener->readable)
            log_line("listening on %s%s", address_format(&listener->address, text),
                     listener->tls ? " with TLS" : "");
    }
    return listeners;
}

void listeners_accept_backlog(struct listeners *listeners) {
    LIST_EACH (link, &listeners->all)
        if (CONTAINER_OF(link, struct listener, link)->readable)
            accept_some(CONTAINER_OF(link, struct listener, link), BACKLOG);
}

void listeners_close(struct listeners *listeners) {
    if (!listeners)
        return;
    for (struct link *link; (link = list_shift(&listeners->all));) {
        struct listener *listener = CONTAINER_OF(link, struct listener, link);
        timer_stop(&listener->pause);
        if (listener->readable)
            event_free(listener->readable);
        if (listener->is_bound && listener->address.any.sa_family == AF_UNIX)
            unlink(listener->address.local.sun_path);
        if (listener->fd >= 0)
            close(listener->fd);
        free(listener);
    }
    free(listeners);
}
