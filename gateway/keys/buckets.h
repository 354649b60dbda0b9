/* Token buckets, one for each value of a key, in a table of fixed size. Any thread may use it.
 *
 * A bucket gives up its place only once it has refilled, when it is no different from a new one. So
 * new values cannot reset a bucket. A value that finds no place shares one of the spare buckets. */
#pragma once

#include "rpc/loop/loop.h"

struct buckets;

/* The table does not keep the rate, so a reload may change it. A bucket then lacks as many tokens
 * as before, up to the new `burst`. */
struct bucket_rate {
    int64_t interval_ns; /* The time in which a bucket gains one token. */
    size_t burst;        /* The most that it holds. */
};

/* A keyed table has room for about 200,000 buckets in 4 MiB. Any other is for a single value.
 * Returns NULL when memory runs out. */
struct buckets *buckets_new(bool is_keyed);
/* Accepts NULL. */
void buckets_free(struct buckets *buckets);

/* Takes a token and returns zero, or else returns how long it will be until there is one. */
int64_t buckets_take(struct buckets *buckets, uint64_t key, struct bucket_rate rate,
                     int64_t now_ns);
