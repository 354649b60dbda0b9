/* Looks ahead for the "@type" of an Any, which may come after the members that it explains.
 *
 * One look notes the "@type" of every object that it passes, so however Anys nest, no text is
 * searched twice. A finder serves one JSON text, whose objects must be asked for in order. */
#pragma once

#include "rpc/protobuf/json/lexer.h"
#include "rpc/protobuf/scratch.h"

struct type_finder {
    struct scratch objects;
    size_t next_object;
    const char *searched_until;
};

void type_finder_init(struct type_finder *finder, const char *json);
void type_finder_fini(struct type_finder *finder);

/* Moves the lexer past a value, which it checks. */
MUST_USE bool type_finder_skip(struct lexer *lexer);

/* The lexer is at an object, and stays there. `value` becomes the start of the value of its first
 * "@type", or NULL. False, with the lexer's fault set, if the search met malformed JSON. */
MUST_USE bool type_finder_find(struct type_finder *finder, struct lexer *lexer, const char **value);
