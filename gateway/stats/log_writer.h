/* The access log's file, and the thread that writes it. Submitting never blocks on the file. Lines
 * that cannot be written, or do not fit in the queue, are dropped and counted. */
#pragma once

#include "rpc/base/string.h"

struct log_writer;

/* The writer is off, and has no thread, until it is opened. Returns NULL when memory runs out. */
struct log_writer *log_writer_new(void);

/* Waits up to a few seconds for the queue to be written. No thread may still be submitting. */
void log_writer_free(struct log_writer *writer);

/* Opens or reopens `target`: "stdout", a path, or NULL to turn logging off. On failure, logs the
 * cause, keeps the old target and returns false. Call it on the thread that made the writer. */
bool log_writer_open(struct log_writer *writer, const char *target);

/* Any thread may call the rest. */

bool log_writer_is_on(const struct log_writer *writer);

/* Takes the contents of `lines`, which are `count` whole lines, and leaves the string empty. */
void log_writer_submit(struct log_writer *writer, struct string *lines, size_t count);

uint64_t log_writer_dropped(const struct log_writer *writer);
