/* Keys: the value of a request that a setting such as `balance.hash` or `share_by` goes by. */
#pragma once

#include "gateway/config/config.h"
#include "rpc/fields/field_set.h"

/* Only a hash is kept, so the state for a key has a fixed size. */
struct key {
    uint64_t hash; /* The text_hash of the value, and so the same on every gateway. */
    bool is_present;
};

/* `fields` may be NULL, or must have been read with the key's `field`. The client's call must not
 * have ended. */
struct key key_of(const struct key_config *config, const struct request *request,
                  const struct field_set *fields);

/* Returns the first name in the client's verified certificate, or NULL. */
const char *key_client_name(const struct downstream_info *downstream);

/* Returns a number for the key's group. Requests without the value form one group. A value that the
 * caller chooses never shares a group with one that the gateway has verified. */
uint64_t key_group(const struct key_config *config, struct key key);
