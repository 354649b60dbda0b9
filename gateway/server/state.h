/* The state of the running process. Only the control thread may use it. */
#pragma once

#include "gateway/server/admin_server.h"
#include "gateway/server/connection_limit.h"
#include "gateway/server/memory_limit.h"
#include "gateway/server/upgrade/handover.h"
#include "rpc/upstream/channel.h"

struct gateway {
    enum {
        GATEWAY_SERVING,
        GATEWAY_UNREADY, /* During `drain_delay`. */
        GATEWAY_DRAINING,
        GATEWAY_STOPPING,
    } state;
    struct loop *loop;
    struct engine *engine;
    struct snapshot *snapshot; /* The active snapshot. NULL during startup. */
    struct discovery discovery;
    struct channel_pool channel_pool; /* For fetching schemas. */
    struct task refresh;
    struct listeners listeners;

    struct reactor_callbacks callbacks;
    struct reactor **reactors;
    size_t reactor_count, reloading_count, drained_count;
    bool has_reactor_failed; /* In the current step of a reload. */
    struct connection_limit connection_limit;
    struct memory_limit memory_limit;

    struct admin_server admin;
    struct log_writer *access_log;
    int64_t started_ns;
    struct reload_counts reloads;

    struct handover handover;
    struct slot_ledger ledger;
    bool is_replaced; /* A new process has the listeners. */

    struct event *signals;
    bool wants_reload, wants_upgrade, has_stop_signal;
    struct timer drain_delay, drain_timeout, ticket_expiry;
};
