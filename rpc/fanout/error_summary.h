/* Combines a container's failures into one status (rule L3). */
#pragma once

#include "rpc/fanout/member.h"

/* `failures` is a non-empty list of members. If no call succeeded and all backends that answered
 * gave one code, that code is used. Otherwise the code is that of the first failure that is not a
 * cancellation, if any. A single failure keeps its message and metadata. Several are counted by
 * code and message, in under 4 KiB once encoded. */
struct status error_summary_of(const struct list *failures, size_t call_count, bool has_success);
