/* The evidence of identity that a request carries. */
#pragma once

#include "gateway/config/tokens.h"

#define AUTHORIZATION_HEADER TEXT("authorization")

/* A plain value, usable until the caller's call has ended. */
struct credentials {
    const struct downstream_info *downstream; /* The caller's connection, or NULL. */
    struct token_digest token;
    bool has_token;
    struct jwt *jwt; /* The token, if it has been read as a JWT. */
};

/* Returns the token in the last authorization header, or empty text. */
struct text credentials_bearer_token(const struct request *request);

/* Takes the bearer token from the last authorization header. With no such header, takes the token
 * that an earlier route consumed. */
struct credentials credentials_of(const struct request *request);

/* Removes each authorization header that holds one of `tokens`. */
void credentials_remove_tokens(struct request *request, const struct token_set *tokens);
