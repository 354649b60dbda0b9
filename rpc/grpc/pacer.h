/* Stands in front of a call whose compressed stream is to be inflated. A window of such bytes can
 * grow a thousandfold, so it passes them on a little at a time, each piece only once the last has
 * been credited, and holds the ending back behind them. Other replies go straight through. */
#pragma once

#include "rpc/call.h"

/* `open` makes the inner call, at once. NULL when memory runs out. */
struct call *pacer_new(struct loop *loop, struct caller *caller,
                       struct call *(*open)(void *argument, struct caller *caller), void *argument);
