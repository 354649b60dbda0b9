#include "gateway/stats/access_log.h"

#include "rpc/codecs/rest/codec.h"
#include "rpc/jwt/jwt.h"

#include <time.h>

enum {
    BATCH_SIZE = 60 << 10, /* With the line that crosses this size, a batch still fits 64 KiB. */
    /* Limits on client-supplied text, so that a line of printable text fits one pipe write. */
    LONG_TEXT_SIZE = 1024,
    SHORT_TEXT_SIZE = 256,
    LIST_SIZE = 512,
};

#define KEY(name) TEXT(",\"" name "\":")

static void flush(struct access_log *log) {
    timer_stop(&log->delay);
    log_writer_submit(log->writer, &log->lines, log->line_count);
    log->line_count = 0;
}

static void on_delay_over(struct timer *timer) {
    flush(CONTAINER_OF(timer, struct access_log, delay));
}

void access_log_init(struct access_log *log, struct log_writer *writer, struct loop *loop) {
    *log = (struct access_log){.writer = writer, .loop = loop, .delay.on_due = on_delay_over};
}

void access_log_fini(struct access_log *log) {
    if (log->line_count)
        flush(log);
}

static void begin_batch(struct access_log *log) {
    struct timespec wall;
    clock_gettime(CLOCK_REALTIME, &wall);
    int64_t now_ns = loop_now(log->loop);
    log->wall_offset_ns = wall.tv_sec * SECOND + wall.tv_nsec - now_ns;
    timer_start(&log->delay, log->loop, now_ns + ACCESS_LOG_DELAY_MS * MILLISECOND);
}

/* Fields are formatted without printf, which would cost more than the rest of the line. */

static void add_thousandths(struct string *line, uint64_t value) {
    char fraction[] = {'.', (char)('0' + value / 100 % 10), (char)('0' + value / 10 % 10),
                       (char)('0' + value % 10)};
    string_add(line, (struct text){fraction, sizeof fraction});
}

static void add_number(struct string *line, struct text key, uint64_t value) {
    char digits[NUMBER_TEXT_SIZE];
    string_add(line, key);
    string_add(line, text_from_number(value, digits));
}

static void add_milliseconds(struct string *line, struct text key, int64_t duration_ns) {
    add_number(line, key, (uint64_t)(duration_ns / MILLISECOND));
    add_thousandths(line, (uint64_t)duration_ns / 1000);
}

static void add_text(struct string *line, struct text key, struct text text, size_t limit) {
    if (!text.length)
        return;
    string_add(line, key);
    string_add_json(line, text_clip(text, limit));
}

static void add_time(struct access_log *log, int64_t now_ns) {
    int64_t wall_ns = now_ns + log->wall_offset_ns;
    if (log->second != wall_ns / SECOND) {
        struct tm parts;
        log->second = wall_ns / SECOND;
        strftime(log->second_text, sizeof log->second_text, "%FT%T",
                 gmtime_r(&(time_t){log->second}, &parts));
    }
    string_add(&log->lines, TEXT("{\"time\":\""));
    string_add(&log->lines, (struct text){log->second_text, sizeof log->second_text - 1});
    add_thousandths(&log->lines, (uint64_t)(wall_ns / MILLISECOND));
    string_add(&log->lines, TEXT("Z\""));
}

static struct text caller_of(const struct request *request) {
    const struct jwt *jwt = request->jwt;
    if (jwt && jwt->state == JWT_SIGNED && jwt->subject.length)
        return jwt->subject;
    return request->stats->client_name ? text_of(request->stats->client_name) : (struct text){0};
}

static void add_request(struct string *line, const struct request *request) {
    const struct headers *headers = &request->headers;
    add_text(line, KEY("client"), request_client(request), SHORT_TEXT_SIZE);
    add_text(line, KEY("caller"), caller_of(request), SHORT_TEXT_SIZE);
    add_text(line, KEY("method"), request->rest ? request->rest->method : request->method,
             SHORT_TEXT_SIZE);
    add_text(line, KEY("path"), request->path, LONG_TEXT_SIZE);
    if (request->rest)
        add_text(line, KEY("rest_path"), request->rest->path, SHORT_TEXT_SIZE);
    add_text(line, KEY("request_id"), headers_find(headers, TEXT("x-request-id")), SHORT_TEXT_SIZE);
    add_text(line, KEY("traceparent"), headers_find(headers, TEXT("traceparent")), SHORT_TEXT_SIZE);
}

static void add_fanout(struct string *line, const struct request_stats *stats) {
    add_number(line, TEXT(",\"coverage\":\""), stats->succeeded);
    add_number(line, TEXT("/"), stats->total);
    string_add(line, TEXT("\""));
    add_text(line, KEY("slowest"), text_of(stats->slowest ? stats->slowest : ""), SHORT_TEXT_SIZE);
    string_add(line, TEXT(",\"failed\":["));
    struct text failed = text_of(stats->failed ? stats->failed : "");
    for (size_t start = line->length; failed.length && line->length - start < LIST_SIZE;)
        add_text(line, line->length > start ? TEXT(",") : TEXT(""), text_split(&failed, '\n'),
                 SHORT_TEXT_SIZE);
    string_add(line, TEXT("]"));
}

static void add_outcome(struct string *line, const struct access_entry *entry) {
    const struct request_stats *stats = entry->request->stats;
    const char *endpoint = entry->status->endpoint;
    add_text(line, KEY("route"), entry->route, SHORT_TEXT_SIZE);
    add_text(line, KEY("upstream"), entry->upstream, SHORT_TEXT_SIZE);
    add_text(line, KEY("endpoint"), text_of(endpoint ? endpoint : ""), SHORT_TEXT_SIZE);
    add_text(line, KEY("code"), text_of(rpc_code_name(entry->code)), SHORT_TEXT_SIZE);
    if (stats->http_status && (!entry->request->is_grpc || stats->http_status != 200))
        add_number(line, KEY("http_status"), stats->http_status);
    add_text(line, KEY("message"), status_message(entry->status), LONG_TEXT_SIZE);
    if (stats->total)
        add_fanout(line, stats);
    if (stats->retries)
        add_number(line, KEY("retries"), stats->retries);
    if (stats->hedges)
        add_number(line, KEY("hedges"), stats->hedges);
    add_milliseconds(line, KEY("duration_ms"), entry->now_ns - entry->request->arrival_ns);
    add_milliseconds(line, KEY("queue_ms"), stats->queued_ns);
    add_number(line, KEY("request_bytes"), stats->request_bytes);
    add_number(line, KEY("reply_bytes"), stats->reply_bytes);
}

void access_log_add(struct access_log *log, const struct access_entry *entry) {
    if (log->line_count++ == 0)
        begin_batch(log);
    add_time(log, entry->now_ns);
    add_request(&log->lines, entry->request);
    add_outcome(&log->lines, entry);
    string_add(&log->lines, TEXT("}\n"));
    if (log->lines.length >= BATCH_SIZE)
        flush(log);
}
