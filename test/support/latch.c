#include "test/support/latch.h"

#include <time.h>

void latch_init(struct latch *latch) {
    latch->is_open = false;
    pthread_mutex_init(&latch->lock, NULL);
    pthread_cond_init(&latch->opened, NULL);
}

void latch_fini(struct latch *latch) {
    pthread_cond_destroy(&latch->opened);
    pthread_mutex_destroy(&latch->lock);
}

void latch_open(struct latch *latch) {
    pthread_mutex_lock(&latch->lock);
    latch->is_open = true;
    pthread_cond_broadcast(&latch->opened);
    pthread_mutex_unlock(&latch->lock);
}

bool latch_wait(struct latch *latch) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += TEST_TIMEOUT_S;
    pthread_mutex_lock(&latch->lock);
    for (int error = 0; !latch->is_open && !error;)
        error = pthread_cond_timedwait(&latch->opened, &latch->lock, &deadline);
    bool is_open = latch->is_open;
    pthread_mutex_unlock(&latch->lock);
    return is_open;
}
