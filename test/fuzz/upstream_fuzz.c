/* Fuzzes what backends send. The first byte chooses a client's call. Each backend sends the rest of
 * the input in parts, and then closes or goes silent. The call must always end. */
#include "rpc/grpc/reflection.h"
#include "test/fuzz/offline.h"
#include "test/fuzz/support/speech.h"
#include "test/fuzz/support/stage.h"

#include <sys/socket.h>

enum { MAX_DIALS = 6, STAYS_SILENT = 0x80 };

#define START "listeners: unix:stage\nworkers: 1\nlimits: {header_size: 2KiB, message_size: 2KiB}\n"
#define PROXY(upstream, route)                  \
    START "upstreams: {main: {" upstream "}}\n" \
          "routes: {match: /, upstream: main, timeout: 5s, " route "}\n"
#define ONE "endpoints: unix:a, "
#define TWO "endpoints: [unix:a, unix:b], "
#define TYPES "descriptors: types"
#define FIND "/shop.Catalog/Find"

static const struct scenario {
    const char *configuration;
    bool is_grpc;
    const char *path, *message;
} scenarios[] = {
    {PROXY(ONE, ""), true, FIND, ""},
    {PROXY(ONE TYPES, ""), false, FIND, "{}"},
    {PROXY(ONE TYPES, ""), false, "/shop.Catalog/Watch", "{}"},
    {PROXY(TWO "slots: 1, eject: 1", "retry: 3, hedge: 50ms"), true, FIND, ""},
    {PROXY(TWO TYPES, "fanout: partial, merge: {top_k: 2, field: items, by: score, sum: total}"),
     true, FIND, ""},
    {PROXY(TWO, "fanout: all, merge: stream"), true, FIND, ""},
    {PROXY(TWO TYPES, ""), false, "/fangate.v1.Fanout/Gather",
     "{\"calls\": [{\"method\": \"" FIND "\", \"target\": \"*\"}]}"},
    {PROXY(ONE "protocol: http2", ""), false, "/page", "body"},
    {PROXY(ONE "health_check: 100ms, keepalive: 1s", ""), true, FIND, ""},
    {PROXY(ONE, ""), false, FIND, "{}"}, /* The types come from reflection. */
    {PROXY(ONE, ""), true, REFLECTION_V1, "\x22\x0cshop.Catalog"},
    {PROXY(ONE "protocol: http1", "retry: 2"), false, "/page", "body"},
    {PROXY(ONE "protocol: http1", ""), true, "/page", ""},
    {PROXY(ONE "protocol: http1, health_check: {interval: 100ms, path: /}", ""), false, "/", ""},
    {PROXY(TWO "protocol: http1", "fanout: partial, merge: {top_k: {from: k}, field: a, by: b}"),
     false, "/page", "{}"},
    {PROXY(TWO, "fanout: all, merge: concat"), true, FIND, ""},
};

static struct backend {
    struct peer peer;
    struct text script; /* What the backend has yet to send. */
} backends[MAX_DIALS];
static size_t backend_count;
static struct text script;

static bool on_dial(int fd) {
    if (backend_count == MAX_DIALS)
        return false;
    backends[backend_count++] = (struct backend){.peer.fd = fd, .script = script};
    return true;
}

void fuzz_set_up(void) {
    offline_on_dial = on_dial;
}

/* Has each backend send its next part. Returns false once none has any left. */
static bool speak(bool hangs_up) {
    bool has_spoken = false;
    for (struct backend *backend = backends; backend < backends + backend_count; backend++) {
        peer_receive(&backend->peer);
        if (!backend->script.length || backend->peer.has_received_end)
            continue;
        has_spoken = true;
        peer_send(&backend->peer, stage_take_part(&backend->script));
        if (!backend->script.length && hangs_up)
            shutdown(backend->peer.fd, SHUT_WR);
    }
    return has_spoken;
}

void fuzz_one(struct text input) {
    uint8_t choice = fuzz_take_byte(&input);
    const struct scenario *scenario = &scenarios[(size_t)choice % STAYS_SILENT % LENGTH(scenarios)];
    script = input;
    struct string request = {0}, received;
    (scenario->is_grpc ? speech_add_grpc : speech_add_post)(&request, text_of(scenario->path),
                                                            text_of(scenario->message));
    stage_open(scenario->configuration);
    peer_send(stage_client(), string_text(&request));
    do
        stage_advance(30 * MILLISECOND);
    while (speak(!(choice & STAYS_SILENT)));
    stage_advance_past_timeouts();
    bool was_cut_off = stage_client()->has_received_end; /* HTTP/1.1 has no other way to reset. */
    stage_close(&received);

    bool is_pass_through = strstr(scenario->configuration, "protocol: http");
    size_t reply_count =
        speech_check_replies(string_text(&received), scenario->is_grpc && !is_pass_through);
    CHECK(reply_count == 1 || (reply_count == 0 && was_cut_off));
    while (backend_count)
        peer_fini(&backends[--backend_count].peer);
    string_fini(&request);
    string_fini(&received);
}
