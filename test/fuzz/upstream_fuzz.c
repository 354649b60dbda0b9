/* A backend's connection. The first byte chooses a client's call, and the rest is what each backend
 * sends, in parts, before it hangs up or falls silent. Whatever that is, the call must end. */
#include "rpc/grpc/reflection.h"
#include "test/fuzz/offline.h"
#include "test/fuzz/support/speech.h"
#include "test/fuzz/support/stage.h"

#include <sys/socket.h>

enum { MOST_DIALS = 6, STAYS_SILENT = 0x80 };

#define START "listeners: unix:stage\nworkers: 1\nlimits: {header_size: 2KiB, message_size: 2KiB}\n"
#define PROXY(upstream, route)                  \
    START "upstreams: {main: {" upstream "}}\n" \
          "routes: {match: /, upstream: main, timeout: 5s, " route "}\n"
#define ONE "endpoints: unix:a, "
#define TWO "endpoints: [unix:a, unix:b], "
#define TYPES "descriptors: types"
#define FIND "/shop.Catalog/Find"

static const struct scene {
    const char *configuration;
    bool is_grpc;
    const char *path, *message;
} scenes[] = {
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
    {PROXY(ONE, ""), false, FIND, "{}"}, /* Its types come by reflection. */
    {PROXY(ONE, ""), true, REFLECTION_V1, "\x22\x0cshop.Catalog"},
    {PROXY(ONE "protocol: http1", "retry: 2"), false, "/page", "body"},
    {PROXY(ONE "protocol: http1", ""), true, "/page", ""},
    {PROXY(ONE "protocol: http1, health_check: {interval: 100ms, path: /}", ""), false, "/", ""},
};

static struct speaker {
    struct peer peer;
    struct text script; /* What it has yet to send. */
} backends[MOST_DIALS];
static size_t endpoint_count;
static struct text script;

static bool on_dial(int fd) {
    if (endpoint_count == MOST_DIALS)
        return false;
    backends[endpoint_count++] = (struct speaker){.peer.fd = fd, .script = script};
    return true;
}

void fuzz_set_up(void) {
    offline_on_dial = on_dial;
}

/* Has each backend send its next part. False once none has any. */
static bool speak(bool hangs_up) {
    bool has_spoken = false;
    for (struct speaker *endpoint = backends; endpoint < backends + endpoint_count; endpoint++) {
        peer_listen(&endpoint->peer);
        if (!endpoint->script.length || endpoint->peer.has_heard_end)
            continue;
        has_spoken = true;
        peer_say(&endpoint->peer, stage_take_part(&endpoint->script));
        if (!endpoint->script.length && hangs_up)
            shutdown(endpoint->peer.fd, SHUT_WR);
    }
    return has_spoken;
}

void fuzz_one(struct text input) {
    uint8_t choice = fuzz_take_byte(&input);
    const struct scene *scene = &scenes[(size_t)choice % STAYS_SILENT % LENGTH(scenes)];
    script = input;
    struct string request = {0}, heard;
    (scene->is_grpc ? speech_add_grpc : speech_add_post)(&request, text_of(scene->path),
                                                         text_of(scene->message));
    stage_open(scene->configuration);
    peer_say(stage_client(), string_text(&request));
    do
        stage_pass(30 * MILLISECOND);
    while (speak(!(choice & STAYS_SILENT)));
    stage_pass_timeouts();
    bool was_cut_off = stage_client()->has_heard_end; /* HTTP/1.1 has no other way to reset. */
    stage_close(&heard);

    bool passes_as_it_is = strstr(scene->configuration, "protocol: http");
    size_t reply_count =
        speech_check_replies(string_text(&heard), scene->is_grpc && !passes_as_it_is);
    CHECK(reply_count == 1 || (reply_count == 0 && was_cut_off));
    while (endpoint_count)
        peer_fini(&backends[--endpoint_count].peer);
    string_fini(&request);
    string_fini(&heard);
}
