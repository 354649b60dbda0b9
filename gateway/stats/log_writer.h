/* The access log's file, and the thread that writes it. Whoever submits lines never waits for the
 * file: lines that it cannot take, or for which the queue has no room, are dropped and counted. */
#pragma once

#include "rpc/base/string.h"

struct log_writer;

/* It is off, and has no thread, until it is first opened. NULL when memory runs out. */
struct log_writer *log_writer_new(void);

/* Waits a few seconds at most for the queue to be written. Nothing may submit any more. */
void log_writer_free(struct log_writer *writer);

/* Opens or reopens `target`: "stdout", a path, or NULL for off. False, after logging the cause, if
 * it cannot; lines then go where they went before. For the thread that made the writer. */
bool log_writer_open(struct log_writer *writer, const char *target);

/* The rest are for any thread. */

bool log_writer_is_on(const struct log_writer *writer);

/* Takes `lines`, which are `count` whole lines, and leaves it empty. */
void log_writer_submit(struct log_writer *writer, struct string *lines, size_t count);

uint64_t log_writer_dropped(const struct log_writer *writer);
