/* Lets one thread wait until another has reached a point. Any thread may use a latch. */
#pragma once

#include "rpc/base/check.h"

#include <pthread.h>
#include <stdbool.h>

/* How long a test waits for another thread. Only a failing test reaches it. */
enum { TEST_TIMEOUT_S = 30 };

struct latch {
    pthread_mutex_t lock;
    pthread_cond_t opened;
    bool is_open;
};

void latch_init(struct latch *latch);
void latch_fini(struct latch *latch);

/* It then stays open. */
void latch_open(struct latch *latch);
/* False if patience ran out first. */
MUST_USE bool latch_wait(struct latch *latch);
