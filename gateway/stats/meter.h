/* Counts and logs one route's calls, on one reactor. */
#pragma once

#include "gateway/stats/access_log.h"
#include "gateway/stats/ledger.h"

struct meter {
    struct account_page *page;
    struct access_log *log;
    struct text route, upstream;
};

/* Borrows its arguments. `route` is as for ledger_page. */
struct meter meter_of(const struct ledger *ledger, const struct route_config *route, size_t reactor,
                      struct access_log *log);

static inline void meter_start(const struct meter *meter) {
    counter_add(&meter->page->started, 1);
}

/* Once for each meter_start. */
void meter_finish(const struct meter *meter, const struct request *request,
                  const struct status *status);
