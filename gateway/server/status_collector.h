/* Collects the data behind /status and /metrics from the running gateway. */
#pragma once

#include "gateway/admin/status_report.h"

/* Implements admin_callbacks.collect_report. `argument` is the struct gateway. */
MUST_USE bool status_collect(void *argument, struct status_report *report);
