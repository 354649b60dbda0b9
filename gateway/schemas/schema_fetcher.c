#include "gateway/schemas/schema_fetcher.h"

#include "gateway/schemas/versions.h"
#include "rpc/protobuf/unknowns.h"

#include <stdlib.h>

enum {
    MOST_CLIENTS = 32,
    FIRST_ANSWERS_MS = 100, /* How long the first endpoint to answer waits for the others. */
    MOST_KEPT_QUESTIONS = 512,
};

/* One endpoint of the upstream. */
struct server {
    struct link link;
    struct schema_fetcher *fetcher;
    struct subchannel *subchannel; /* A reference. */
    struct link queue_link;        /* While it waits for a learner. */
    struct reflection_client *client;
    struct version *version; /* Its latest answer. NULL once it cannot be reached. */
    bool is_listed, is_awaited;
};

enum round_state { ROUND_NONE, ROUND_UNANSWERED, ROUND_FIRST_ANSWERS, ROUND_LATE_ANSWERS };

struct schema_fetcher {
    struct channel *channel;
    struct schema *builtin;
    struct schema_fetcher_owner *owner;

    struct list servers, queue;
    struct name_table servers_by_endpoint;
    size_t client_count;
    struct versions versions;

    struct string kept_questions; /* The oldest first. */
    size_t kept_count;
    struct string questions; /* Of the latest round, with those. */

    enum round_state state;
    int64_t started_ns;
    size_t awaited;
    struct status failure;
    struct timer timer;
};

/* Results. */

static void publish(struct schema_fetcher *self) {
    if (!self->versions.has_changed || !self->versions.list.first)
        return;
    struct status problem = {0};
    struct schema *schema = versions_join(&self->versions, self->builtin, &problem);
    if (schema)
        self->owner->on_schema(self->owner, schema, &problem);
    status_fini(&problem);
}

static void on_timer(struct timer *timer) {
    struct schema_fetcher *self = CONTAINER_OF(timer, struct schema_fetcher, timer);
    publish(self);
    if (self->state == ROUND_FIRST_ANSWERS && self->awaited) {
        self->state = ROUND_LATE_ANSWERS;
        timer_start(timer, self->channel->loop, self->started_ns + FETCHER_ROUND_MS * MILLISECOND);
        if (!self->versions.has_changed)
            self->owner->on_first_answers(self->owner);
        return;
    }
    struct status status = status_take(&self->failure);
    if (self->state != ROUND_UNANSWERED)
        status_fini(&status);
    if (status.code == RPC_OK && (self->state == ROUND_UNANSWERED || self->versions.has_changed))
        status = status_cannot_hold();
    LIST_EACH (link, &self->servers)
        CONTAINER_OF(link, struct server, link)->is_awaited = false;
    self->state = ROUND_NONE;
    self->awaited = 0;
    self->owner->on_round_done(self->owner, &status);
    status_fini(&status);
}

static void keep_questions(struct schema_fetcher *self, struct text answered) {
    struct string *kept = &self->kept_questions;
    enum unknown_kind kind;
    for (struct text question; unknowns_next(&answered, &question, &kind);) {
        if (unknowns_list_has(string_text(kept), question))
            continue;
        string_add(kept, question);
        struct text rest = string_text(kept), oldest;
        if (++self->kept_count > MOST_KEPT_QUESTIONS && unknowns_next(&rest, &oldest, &kind)) {
            memmove(kept->data, rest.data, rest.length);
            output_rewind(kept, rest.length);
            self->kept_count--;
        }
    }
    if (kept->is_broken) { /* They are asked again when they are next needed. */
        string_fini(kept);
        self->kept_count = 0;
    }
}

static bool is_silence(const struct status *status) {
    return status->code == RPC_UNAVAILABLE || status->code == RPC_DEADLINE_EXCEEDED;
}

static void note_result(struct server *server, struct status *status) {
    struct schema_fetcher *self = server->fetcher;
    struct loop *loop = self->channel->loop;
    bool is_success = status->code == RPC_OK;
    if (status->code == RPC_UNAVAILABLE)
        versions_release(&self->versions, &server->version);
    if (is_success && self->state == ROUND_UNANSWERED && server->is_awaited) {
        self->state = ROUND_FIRST_ANSWERS;
        timer_start_in(&self->timer, loop, FIRST_ANSWERS_MS * MILLISECOND);
    } else if (is_success && self->state != ROUND_FIRST_ANSWERS) {
        publish(self);
    }
    if (!server->is_awaited)
        return;
    /* What a live endpoint says is more use than that another is down. */
    if (!is_success &&
        (self->failure.code == RPC_OK || (is_silence(&self->failure) && !is_silence(status)))) {
        status_fini(&self->failure);
        self->failure = status_copy(status);
    }
    server->is_awaited = false;
    if (--self->awaited == 0)
        timer_start_in(&self->timer, loop, 0);
}

/* Learners. */

static void start_clients(struct schema_fetcher *self);

static void on_learned(void *argument, struct learned *learned, struct status *status) {
    struct server *server = argument;
    struct schema_fetcher *self = server->fetcher;
    server->client = NULL;
    self->client_count--;
    if (status->code == RPC_OK) {
        keep_questions(self, string_text(&learned->answered));
        *status = versions_replace(&self->versions, &server->version, learned);
    }
    note_result(server, status);
    start_clients(self);
}

/* A reactor may have reached an endpoint while this loop still waits to try it again. So one that
 * is down gets a connection of its own. */
static struct reflection_client *start_client(struct schema_fetcher *self, struct server *server) {
    struct loop *loop = self->channel->loop;
    struct subchannel *usual = server->subchannel;
    struct subchannel *subchannel = usual->health.is_down && !usual->is_closed
                                        ? subchannel_new(loop, usual->endpoint, NULL)
                                        : subchannel_retain(usual);
    struct reflection_client *client =
        subchannel ? reflection_client_start(loop, subchannel, string_text(&self->questions),
                                             on_learned, server)
                   : NULL;
    subchannel_release(subchannel);
    return client;
}

static void start_clients(struct schema_fetcher *self) {
    while (self->queue.first && self->client_count < MOST_CLIENTS) {
        struct server *server = CONTAINER_OF(list_shift(&self->queue), struct server, queue_link);
        server->client = start_client(self, server);
        if (server->client) {
            self->client_count++;
            continue;
        }
        struct status failure = status_cannot_hold();
        note_result(server, &failure);
        status_fini(&failure);
    }
}

/* Servers. */

static void server_free(struct server *server) {
    struct schema_fetcher *self = server->fetcher;
    self->client_count -= server->client != NULL;
    reflection_client_cancel(server->client);
    versions_release(&self->versions, &server->version);
    name_table_remove(&self->servers_by_endpoint, NAME_OF_POINTER(server->subchannel));
    link_remove(&server->link);
    link_remove(&server->queue_link);
    subchannel_release(server->subchannel);
    free(server);
}

/* NULL when memory runs out. */
static struct server *find_server(struct schema_fetcher *self, struct subchannel *subchannel) {
    struct server *server =
        name_table_find(&self->servers_by_endpoint, NAME_OF_POINTER(subchannel));
    if (server || !(server = malloc(sizeof *server)))
        return server;
    *server = (struct server){.fetcher = self, .subchannel = subchannel};
    if (!name_table_add(&self->servers_by_endpoint, NAME_OF_POINTER(server->subchannel), server)) {
        free(server);
        return NULL;
    }
    subchannel_retain(subchannel);
    list_append(&self->servers, &server->link);
    return server;
}

/* Marks the servers that the upstream has now. Returns whether any of them has no learner. */
static bool mark_listed(struct schema_fetcher *self) {
    const struct subchannel_list *subchannel_list = self->channel->subchannel_list;
    bool has_idle = false;
    for (size_t i = 0; i < subchannel_list->count; i++) {
        struct server *server = find_server(self, subchannel_list_at(subchannel_list, i));
        if (server)
            server->is_listed = true;
        has_idle |= server && !server->client;
    }
    return has_idle;
}

void schema_fetcher_start_round(struct schema_fetcher *self, struct text questions) {
    CHECK(self->state == ROUND_NONE);
    self->state = ROUND_UNANSWERED;
    self->started_ns = loop_now(self->channel->loop);
    string_fini(&self->questions);
    string_add(&self->questions, string_text(&self->kept_questions));
    string_add(&self->questions, questions);
    bool has_idle = mark_listed(self);
    LIST_EACH (link, &self->servers) {
        struct server *server = CONTAINER_OF(link, struct server, link);
        if (!server->is_listed) {
            server_free(server);
            continue;
        }
        server->is_listed = false;
        /* One that has yet to answer an earlier round is awaited only if there is no other. */
        server->is_awaited = !server->client || !has_idle;
        self->awaited += server->is_awaited;
        if (!server->client && !server->queue_link.list)
            list_append(&self->queue, &server->queue_link);
    }
    if (!self->awaited)
        timer_start_in(&self->timer, self->channel->loop, 0);
    start_clients(self);
}

struct schema_fetcher *schema_fetcher_new(struct channel *channel, struct schema *builtin,
                                          struct schema_fetcher_owner *owner) {
    struct schema_fetcher *self = malloc(sizeof *self);
    if (self)
        *self = (struct schema_fetcher){
            .channel = channel, .builtin = builtin, .owner = owner, .timer.on_due = on_timer};
    return self;
}

void schema_fetcher_free(struct schema_fetcher *self) {
    if (!self)
        return;
    LIST_EACH (link, &self->servers)
        server_free(CONTAINER_OF(link, struct server, link));
    timer_stop(&self->timer);
    name_table_fini(&self->servers_by_endpoint);
    string_fini(&self->kept_questions);
    string_fini(&self->questions);
    status_fini(&self->failure);
    free(self);
}
