/* One status for a container whose policy was not met (rule L3). */
#pragma once

#include "rpc/fanout/member.h"

/* The code is that of the root cause: the first failure that is not a cancellation, if there is
 * one. A lone failure passes unchanged, with its message and metadata. Several are counted by code
 * and message, in under 4 KiB once encoded. Dismissed members do not appear. */
struct status error_summary_of(const struct list *failures, size_t call_count, bool has_success);
