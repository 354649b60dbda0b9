#include "test/fuzz/support/stage.h"

#include "gateway/server/connection.h"
#include "gateway/services/local.h"
#include "rpc/base/budget.h"
#include "test/fuzz/offline.h"
#include "test/fuzz/support/plain_driver.h"

#include <errno.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

/* Enough for a request to cross to a backend on a new connection, and its reply to cross back. */
enum { QUIET_TURNS = 6 };

static struct stage {
    struct loop *loop;
    struct discovery discovery;
    struct channel_pool channel_pool;
    struct task refresh;
    struct engine *engine;
    struct snapshot *snapshot;
    struct log_writer *log_writer;
    struct reactor_context context;
    struct connection connection;
    bool is_connected;
    struct peer client;
} stage;

void peer_send(struct peer *peer, struct text bytes) {
    ssize_t sent = send(peer->fd, bytes.data, bytes.length, MSG_NOSIGNAL);
    CHECK(sent >= 0 || errno == EPIPE || errno == ECONNRESET || errno == EAGAIN);
}

bool peer_receive(struct peer *peer) {
    static char block[64 << 10];
    ssize_t length = peer->has_received_end ? 0 : read(peer->fd, block, sizeof block);
    if (length > 0)
        string_add(&peer->received, (struct text){block, (size_t)length});
    else if (length == 0 || errno != EAGAIN)
        peer->has_received_end = true;
    return length > 0;
}

void peer_fini(struct peer *peer) {
    close(peer->fd);
    string_fini(&peer->received);
}

struct text stage_take_part(struct text *script) {
    const char *end = memmem(script->data, script->length, "~~", 2);
    struct text part = {script->data, end ? (size_t)(end - script->data) : script->length};
    size_t taken = part.length + (end ? 2 : 0);
    *script = (struct text){script->data + taken, script->length - taken};
    return part;
}

static void refresh(struct task *task) {
    channel_pool_refresh(&stage.channel_pool);
    channel_pool_refresh(&stage.context.channel_pool);
}

static void on_discovery_update(void *argument) {
    loop_defer(stage.loop, &stage.refresh);
}

static void on_close(struct connection *connection) {
    stage.is_connected = false;
}

static struct config *load(const char *configuration) {
    offline_set_file("gateway.conf", text_of(configuration));
    fuzz_set_files();
    struct string errors = {0};
    struct config *config = config_from_file("gateway.conf", &errors);
    CHECK_SAME(string_text(&errors), TEXT(""));
    return config;
}

void stage_open(const char *configuration) {
    signal(SIGPIPE, SIG_IGN);
    struct loop *loop = loop_new();
    CHECK(loop);
    loop_advance(loop, 0);
    stage = (struct stage){.loop = loop,
                           .discovery = {.loop = loop, .on_update = on_discovery_update},
                           .channel_pool.loop = loop,
                           .refresh.run = refresh};
    struct config *config = load(configuration);
    budget_set_limit(config->limits.buffered_bytes);
    stage.snapshot = snapshot_new(config, &stage.discovery, &stage.channel_pool, NULL);
    stage.engine = engine_new(plain_drivers(), 1);
    struct engine_update *update;
    CHECK(stage.snapshot && stage.engine &&
          engine_prepare(stage.engine, &config->engine.settings, &update).code == RPC_OK);
    engine_commit(update);
    stage.snapshot->engine = stage.engine;
    discovery_apply(&stage.discovery, config);
    channel_pool_refresh(&stage.channel_pool);
    stage.log_writer = log_writer_new(); /* It is never opened. */
    reactor_context_init(&stage.context, loop, 0, stage.log_writer, local_call_new);
    CHECK(reactor_context_prepare(&stage.context, stage.snapshot) &&
          reactor_context_switch(&stage.context));

    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    stage.client.fd = ends[0];
    stage.is_connected = true;
    connection_init(&stage.connection, loop, ends[1], NULL, &stage.context.service, on_close);
}

struct loop *stage_loop(void) {
    return stage.loop;
}

struct peer *stage_client(void) {
    return &stage.client;
}

void stage_advance(int64_t duration_ns) {
    loop_advance(stage.loop, duration_ns);
    do {
        for (int turn = 0; turn < QUIET_TURNS; turn++)
            loop_turn(stage.loop, false);
    } while (peer_receive(&stage.client));
}

void stage_advance_past_timeouts(void) {
    for (int64_t step_ns = 100 * MILLISECOND; step_ns <= 100 * SECOND; step_ns *= 10)
        stage_advance(step_ns);
}

void stage_close(struct string *received) {
    shutdown(stage.client.fd, SHUT_WR);
    for (int step = 0; stage.is_connected; step++) {
        CHECK(step < 10);
        stage_advance(step * (100 * SECOND));
    }
    *received = stage.client.received;
    close(stage.client.fd);

    reactor_context_close(&stage.context);
    loop_turn(stage.loop, false);
    engine_stop(stage.engine);
    discovery_fini(&stage.discovery);
    channel_pool_close(&stage.channel_pool);
    snapshot_release(stage.snapshot);
    for (int turn = 0; turn < QUIET_TURNS; turn++)
        loop_turn(stage.loop, false);
    CHECK(!stage.context.channel_pool.channels.first && !stage.channel_pool.channels.first);
    engine_free(stage.engine);
    reactor_context_fini(&stage.context);
    log_writer_free(stage.log_writer);
    loop_free(stage.loop);
    CHECK(slot_queue_count() == 0);
    CHECK(budget_used() == 0);
}
