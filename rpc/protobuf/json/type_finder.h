/* Looks ahead for the "@type" of an Any, which may come after the Any's other members.
 *
 * One search records the "@type" of every object that it passes, so nested Anys never cause text to
 * be searched twice. A finder serves one JSON text, whose objects must be queried in order. */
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

/* Validates the next value, and moves the lexer past it. */
MUST_USE bool type_finder_skip(struct lexer *lexer);

/* Sets `value` to the start of the first "@type" value in the next object, or to NULL if it has
 * none. The lexer does not move. Returns false, with the lexer's error set, on malformed JSON. */
MUST_USE bool type_finder_find(struct type_finder *finder, struct lexer *lexer, const char **value);
