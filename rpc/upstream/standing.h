/* Keeps an endpoint's standing, and tells its upstream's watches when that improves. Private to
 * rpc/upstream/. */
#pragma once

#include "rpc/upstream/endpoint.h"

void standing_init(struct endpoint *endpoint);
/* Takes back all that this loop has said of the backend. The endpoint is down from then on. */
void standing_close(struct endpoint *endpoint);

void standing_read_verdict(struct endpoint *endpoint);
void standing_note_unreachable(struct endpoint *endpoint, const char *cause);
void standing_note_connected(struct endpoint *endpoint);

/* The backend has ended a call, with a status that does or does not point to a fault of its own. */
void standing_note_answer(struct endpoint *endpoint, bool is_fault);
