#include "rpc/upstream/backend.h"

#include "rpc/base/string.h"

#include <stdio.h>
#include <stdlib.h>

bool backend_init(struct backend *backend, const char *upstream, const char *name) {
    struct string label = {0};
    string_printf(&label, "upstream %s: %s", upstream, name);
    if (label.is_broken) {
        string_fini(&label);
        return false;
    }
    *backend = (struct backend){
        .label = label.data, .name = label.data + label.length - strlen(name), .references = 1};
    pthread_mutex_init(&backend->shared.lock, NULL);
    return true;
}

struct backend *backend_retain(struct backend *backend) {
    atomic_fetch_add(&backend->references, 1);
    return backend;
}

void backend_release(struct backend *backend) {
    if (!backend || atomic_fetch_sub(&backend->references, 1) > 1)
        return;
    host_release(backend->host);
    tls_context_release(backend->settings.tls);
    request_edits_release(backend->settings.edits);
    pthread_mutex_destroy(&backend->shared.lock);
    free(backend->label);
    backend->free(backend);
}

static void copy_cause(char to[CAUSE_SIZE], const char *from) {
    snprintf(to, CAUSE_SIZE, "%.*s", TEXT_ARGS(text_clip(text_of(from), CAUSE_SIZE - 1)));
}

bool backend_set_verdict(struct backend *backend, enum verdict verdict, const char *cause) {
    char clipped[CAUSE_SIZE];
    copy_cause(clipped, cause ? cause : "");
    pthread_mutex_lock(&backend->shared.lock);
    bool is_news = atomic_exchange(&backend->verdict, verdict) != verdict ||
                   strcmp(backend->shared.unfitness, clipped) != 0;
    copy_cause(backend->shared.unfitness, clipped);
    pthread_mutex_unlock(&backend->shared.lock);
    return is_news;
}

enum verdict backend_verdict(struct backend *backend, char cause[CAUSE_SIZE]) {
    if (atomic_load(&backend->verdict) == VERDICT_FIT)
        return VERDICT_FIT;
    pthread_mutex_lock(&backend->shared.lock);
    enum verdict verdict = atomic_load(&backend->verdict);
    if (verdict == VERDICT_UNFIT)
        copy_cause(cause, backend->shared.unfitness);
    pthread_mutex_unlock(&backend->shared.lock);
    return verdict;
}

static bool tally(size_t *count, bool is_so) {
    return is_so ? ++*count == 1 : --*count == 0;
}

bool backend_note_unreachable(struct backend *backend, bool is_so, const char *cause) {
    pthread_mutex_lock(&backend->shared.lock);
    bool is_news = tally(&backend->shared.unreachable_count, is_so);
    if (cause)
        copy_cause(backend->shared.unreachability, cause);
    pthread_mutex_unlock(&backend->shared.lock);
    return is_news;
}

bool backend_note_ejected(struct backend *backend, bool is_so) {
    pthread_mutex_lock(&backend->shared.lock);
    bool is_news = tally(&backend->shared.ejected_count, is_so);
    pthread_mutex_unlock(&backend->shared.lock);
    return is_news;
}

struct backend_health backend_health(struct backend *backend) {
    struct backend_health health = {.state = BACKEND_DOWN};
    pthread_mutex_lock(&backend->shared.lock);
    if (backend->shared.unreachable_count)
        copy_cause(health.cause, backend->shared.unreachability);
    else if (atomic_load(&backend->verdict) == VERDICT_UNFIT)
        copy_cause(health.cause, backend->shared.unfitness);
    else if (backend->shared.ejected_count)
        health = (struct backend_health){BACKEND_EJECTED, "it failed too many calls in a row"};
    else if (backend->silent_loops)
        health = (struct backend_health){BACKEND_EJECTED, "it does not answer a ping"};
    else
        health.state = BACKEND_UP;
    pthread_mutex_unlock(&backend->shared.lock);
    return health;
}

static const char *authority_of(const struct backend *backend) {
    const char *verified = backend->settings.server_name;
    if (*verified && !strchr(verified, ':'))
        return verified;
    return backend->address.any.sa_family == AF_UNIX ? "localhost" : backend->name;
}

struct status backend_request_init(struct request *request, const struct backend *backend,
                                   struct text path, struct loop *loop) {
    bool is_grpc = backend->settings.protocol == PROTOCOL_GRPC;
    struct headers head = {0};
    headers_add(&head, TEXT(":method"), is_grpc ? TEXT("POST") : TEXT("GET"));
    headers_add(&head, TEXT(":scheme"), TEXT("http"));
    headers_add(&head, TEXT(":authority"), text_of(authority_of(backend)));
    headers_add(&head, TEXT(":path"), path);
    if (is_grpc) {
        headers_add(&head, TEXT("content-type"), TEXT("application/grpc"));
        headers_add(&head, TEXT("te"), TEXT("trailers"));
    }
    headers_add(&head, TEXT("user-agent"), TEXT("fangate/" FANGATE_VERSION));
    return request_init(request, head, loop, !is_grpc, NULL);
}
