/* The current keys of each identity provider in one configuration. A provider is an issuer with a
 * `jwks_url` or `jwks_file`. The control thread fetches keys, and reactors read them. */
#pragma once

#include "gateway/config/config.h"
#include "rpc/jwt/jwt.h"
#include "rpc/upstream/channel.h"

struct providers;
struct provider;

/* For the control thread, which owns `channel_pool`. */

/* Borrows `config`. Starts with the keys that `previous`, which may be NULL, has from the same
 * URLs. Returns NULL when memory runs out. */
struct providers *providers_new(const struct config *config, struct channel_pool *channel_pool,
                                const struct providers *previous);
/* Starts fetching keys, once the configuration is in force. */
void providers_start(struct providers *providers);
/* Stops fetching, before the channel pool closes. The keys stay usable. */
void providers_stop(struct providers *providers);
/* Accepts NULL. */
void providers_free(struct providers *providers);

/* For any thread. */

struct provider *providers_of_route(const struct providers *providers,
                                    const struct jwt_config *jwt);
/* Iterates over the providers of an issuer. A NULL `after` gives the first. */
struct provider *providers_next(const struct providers *providers, struct text issuer,
                                const struct provider *after);

/* Returns a reference, or NULL until a fetch has succeeded. */
struct jwks *provider_keys(struct provider *provider);
/* Returns the serial of the current keys, or zero if there are none. */
uint64_t provider_serial(const struct provider *provider);
/* Whether the token's signer is one of the provider's current keys. */
bool provider_trusts(struct provider *provider, struct jwt *jwt);

/* For reactors. Asks for a fetch, as soon as the bound on their rate allows. */
void provider_ask_for_keys(struct provider *provider, int64_t now_ns);
/* True if a fetch is under way, or is about to start because it was asked for. */
bool provider_is_fetching(struct provider *provider);
