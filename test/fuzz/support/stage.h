/* A whole gateway on one loop, with a frozen clock and no network: its client and its backends are
 * on socket pairs. There is one stage, which is rebuilt for each input. */
#pragma once

#include "gateway/routing/reactor_context.h"
#include "test/fuzz/support/fuzz.h"

/* The fuzz target's end of a connection. */
struct peer {
    int fd;
    struct string received;
    bool has_received_end;
};

/* Removes and returns the part of `script` before the next "~~". Time passes between parts. */
struct text stage_take_part(struct text *script);

/* `configuration` is YAML, and may name the files of fuzz_set_files. Connects the client. */
void stage_open(const char *configuration);
/* Half-closes the client, and checks that the gateway then closes the connection and leaks no call,
 * timer, slot or byte. Moves what the client received to `received`. */
void stage_close(struct string *received);

struct loop *stage_loop(void);
struct peer *stage_client(void);

/* Advances the clock, and runs the gateway until it has no more output for the client. */
void stage_advance(int64_t duration_ns);
/* Advances the clock past every timeout. */
void stage_advance_past_timeouts(void);

/* Sends `bytes`. A closed connection is not an error. */
void peer_send(struct peer *peer, struct text bytes);
/* Reads once. Returns true if any bytes arrived. */
bool peer_receive(struct peer *peer);
void peer_fini(struct peer *peer);
