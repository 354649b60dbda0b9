/* Fills replicas on their devices' transfer pools. Private to engine/. Hold the engine lock. */
#pragma once

#include "engine/memory/object.h"

/* Starts to fill a replica, if it is empty and its sources are ready. The replica and its sources
 * must be pinned. A home is read from the object's file, a copy is uploaded from the home, and an
 * op's state is built from the home and the copy on its device. The object's waiters are woken when
 * the load ends. */
void replica_load(struct replica *replica);
