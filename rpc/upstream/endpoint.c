#include "rpc/upstream/endpoint.h"

#include <stdio.h>
#include <stdlib.h>

bool endpoint_init(struct endpoint *endpoint, const char *upstream_name, const char *shard,
                   const char *name) {
    struct string text = {0}; /* Holds the group's label after the endpoint's. */
    const char *joint = shard ? ": shard " : "", *suffix = shard ? shard : "";
    string_printf(&text, "upstream %s%s%s: %s", upstream_name, joint, suffix, name);
    size_t label_length = text.length;
    string_printf(&text, "%cupstream %s%s%s", '\0', upstream_name, joint, suffix);
    if (text.is_broken) {
        string_fini(&text);
        return false;
    }
    *endpoint = (struct endpoint){.label = text.data,
                                  .name = text.data + label_length - strlen(name),
                                  .group_label = text.data + label_length + 1,
                                  .shard = shard ? text.data + text.length - strlen(shard) : NULL,
                                  .references = 1};
    pthread_mutex_init(&endpoint->shared.lock, NULL);
    return true;
}

struct endpoint *endpoint_retain(struct endpoint *endpoint) {
    atomic_fetch_add(&endpoint->references, 1);
    return endpoint;
}

void endpoint_release(struct endpoint *endpoint) {
    if (!endpoint || atomic_fetch_sub(&endpoint->references, 1) > 1)
        return;
    host_release(endpoint->host);
    tls_context_release(endpoint->settings.tls);
    request_edits_release(endpoint->settings.edits);
    endpoint_stats_release(endpoint->stats);
    pthread_mutex_destroy(&endpoint->shared.lock);
    free(endpoint->label);
    endpoint->free(endpoint);
}

static void copy_cause(char to[CAUSE_SIZE], const char *from) {
    snprintf(to, CAUSE_SIZE, "%.*s", TEXT_ARGS(text_clip(text_of(from), CAUSE_SIZE - 1)));
}

bool endpoint_set_health_status(struct endpoint *endpoint, enum health_status status,
                                const char *cause) {
    char clipped[CAUSE_SIZE];
    copy_cause(clipped, cause ? cause : "");
    pthread_mutex_lock(&endpoint->shared.lock);
    bool has_changed = atomic_exchange(&endpoint->health_status, status) != status ||
                       strcmp(endpoint->shared.unhealthy_cause, clipped) != 0;
    copy_cause(endpoint->shared.unhealthy_cause, clipped);
    pthread_mutex_unlock(&endpoint->shared.lock);
    return has_changed;
}

enum health_status endpoint_health_status(struct endpoint *endpoint, char cause[CAUSE_SIZE]) {
    if (atomic_load(&endpoint->health_status) == HEALTH_STATUS_HEALTHY)
        return HEALTH_STATUS_HEALTHY;
    pthread_mutex_lock(&endpoint->shared.lock);
    enum health_status status = atomic_load(&endpoint->health_status);
    if (cause && status == HEALTH_STATUS_UNHEALTHY)
        copy_cause(cause, endpoint->shared.unhealthy_cause);
    pthread_mutex_unlock(&endpoint->shared.lock);
    return status;
}

bool endpoint_note_unreachable(struct endpoint *endpoint, bool is_unreachable, const char *cause) {
    pthread_mutex_lock(&endpoint->shared.lock);
    size_t *loops = &endpoint->shared.unreachable_loops;
    bool has_changed = is_unreachable ? ++*loops == 1 : --*loops == 0;
    if (cause)
        copy_cause(endpoint->shared.unreachable_cause, cause);
    pthread_mutex_unlock(&endpoint->shared.lock);
    return has_changed;
}

struct endpoint_health endpoint_health(struct endpoint *endpoint) {
    struct endpoint_health health = {.state = ENDPOINT_DOWN};
    pthread_mutex_lock(&endpoint->shared.lock);
    if (endpoint->shared.unreachable_loops)
        copy_cause(health.cause, endpoint->shared.unreachable_cause);
    else if (atomic_load(&endpoint->health_status) == HEALTH_STATUS_UNHEALTHY)
        copy_cause(health.cause, endpoint->shared.unhealthy_cause);
    else if (endpoint->ejected_loops)
        health = (struct endpoint_health){ENDPOINT_EJECTED, "it failed too many calls in a row"};
    else if (endpoint->silent_loops)
        health = (struct endpoint_health){ENDPOINT_EJECTED, "it does not answer a ping"};
    else
        health.state = ENDPOINT_UP;
    pthread_mutex_unlock(&endpoint->shared.lock);
    return health;
}

static const char *authority_of(const struct endpoint *endpoint) {
    const char *verified = endpoint->settings.server_name;
    if (*verified && !strchr(verified, ':'))
        return verified;
    return endpoint->address.any.sa_family == AF_UNIX ? "localhost" : endpoint->name;
}

struct status endpoint_request_init(struct request *request, const struct endpoint *endpoint,
                                    struct text path, struct loop *loop) {
    bool is_grpc = endpoint->settings.protocol == PROTOCOL_GRPC;
    struct headers head = {0};
    headers_add(&head, TEXT(":method"), is_grpc ? TEXT("POST") : TEXT("GET"));
    headers_add(&head, TEXT(":scheme"), TEXT("http"));
    headers_add(&head, TEXT(":authority"), text_of(authority_of(endpoint)));
    headers_add(&head, TEXT(":path"), path);
    if (is_grpc) {
        headers_add(&head, TEXT("content-type"), TEXT("application/grpc"));
        headers_add(&head, TEXT("te"), TEXT("trailers"));
    }
    headers_add(&head, TEXT("user-agent"), TEXT("fangate/" FANGATE_VERSION));
    return request_init(request, head, loop, !is_grpc, NULL);
}
