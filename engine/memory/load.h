/* Fills replicas on their devices' transfer pools. Private to engine/. Hold the engine lock. */
#pragma once

#include "engine/memory/object.h"

/* Starts to fill a pinned replica, if it is empty and its source is ready. A home is read from the
 * object's file, and any other replica is copied from the home, which must be pinned too. The
 * object's waiters are woken when the load ends. */
void replica_load(struct replica *replica);
