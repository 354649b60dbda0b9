/* Rendezvous hashing: a key goes to the endpoint with the highest weight for it. When an endpoint
 * is removed, only its own keys move. The weight is mix(hash(key) ^ mix(hash(name))). */
#pragma once

#include "rpc/base/text.h"

/* SplitMix64's finaliser: each input bit flips about half of the output bits. */
static inline uint64_t rendezvous_mix(uint64_t bits) {
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
}
