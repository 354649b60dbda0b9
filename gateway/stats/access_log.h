/* Formats one reactor's finished calls as JSON lines, and submits them to the writer in batches. */
#pragma once

#include "gateway/stats/log_writer.h"
#include "rpc/call/request.h"

enum { ACCESS_LOG_DELAY_MS = 50 }; /* The longest that a line waits in a batch. */

struct access_log {
    struct log_writer *writer;
    struct loop *loop;

    /* The rest is private. */
    struct string lines;
    size_t line_count;
    struct timer delay;
    int64_t wall_offset_ns; /* Wall-clock time minus the loop's clock. */
    int64_t second;
    char second_text[sizeof "2000-01-01T00:00:00"];
};

struct access_entry {
    const struct request *request;
    const struct status *status;
    enum rpc_code code;
    struct text route, upstream; /* Either may be absent. */
    int64_t now_ns;
};

void access_log_init(struct access_log *log, struct log_writer *writer, struct loop *loop);
/* Submits the remaining lines. */
void access_log_fini(struct access_log *log);

void access_log_add(struct access_log *log, const struct access_entry *entry);
