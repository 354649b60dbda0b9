/* A whole gateway on one loop, with a clock that stands still and no network: its client and its
 * backends are on socket pairs. There is one stage, made afresh for each input. */
#pragma once

#include "gateway/routing/reactor_context.h"
#include "test/fuzz/support/fuzz.h"

/* A target's end of a connection. */
struct peer {
    int fd;
    struct string heard;
    bool has_heard_end;
};

/* Takes the part of `script` before the next "~~". Time passes between one part and the next. */
struct text stage_take_part(struct text *script);

/* `configuration` is YAML, and may name the files of fuzz_set_files. Connects the client. */
void stage_open(const char *configuration);
/* Requires that the gateway closes the client's connection once the client has no more to say, and
 * that no call, timer, slot or byte is left behind. What the client heard goes to `heard`. */
void stage_close(struct string *heard);

struct loop *stage_loop(void);
struct peer *stage_client(void);

/* Moves the clock on, and runs the gateway until it has nothing more for the client. */
void stage_pass(int64_t duration_ns);
/* Lets every timeout run out. */
void stage_pass_timeouts(void);

/* A peer that has gone is no error. */
void peer_say(struct peer *peer, struct text bytes);
/* Whether there was anything new. */
bool peer_listen(struct peer *peer);
void peer_fini(struct peer *peer);
