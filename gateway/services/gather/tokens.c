#include "gateway/services/gather/tokens.h"

#include <stdlib.h>

struct gather_token {
    struct jwt *jwt; /* A reference. */
    struct gather_token *next;
};

static struct jwt *add(struct gather_tokens *tokens, const struct router *router, struct text text,
                       const struct request *request) {
    struct verifier verifier = router_verifier(router);
    struct gather_token *token = malloc(sizeof *token);
    struct jwt *jwt = token ? verifier_read(&verifier, text, request) : NULL;
    if (!jwt || !name_table_add(&tokens->by_text, jwt->text, jwt)) {
        jwt_release(jwt);
        free(token);
        return NULL;
    }
    *token = (struct gather_token){jwt, tokens->first};
    tokens->first = token;
    if (jwt->state == JWT_UNCHECKED)
        tokens->unchecked = token;
    return jwt;
}

bool gather_tokens_attach(struct gather_tokens *tokens, const struct router *router,
                          struct request *request) {
    if (!headers_find(&request->headers, AUTHORIZATION_HEADER).data)
        return true;
    struct text text = credentials_bearer_token(request);
    if (request->jwt && text_equals(text, request->jwt->text))
        return true;
    request->admitted_by = NULL;
    request->jwt = text.length ? name_table_find(&tokens->by_text, text) : NULL;
    if (text.length && !request->jwt)
        request->jwt = add(tokens, router, text, request);
    return request->jwt || !text.length;
}

static void on_one_verified(struct verification *verification, struct status status) {
    struct gather_tokens *tokens = CONTAINER_OF(verification, struct gather_tokens, verification);
    while (tokens->unchecked && tokens->unchecked->jwt->state != JWT_UNCHECKED)
        tokens->unchecked = tokens->unchecked->next;
    if (tokens->unchecked && status.code == RPC_OK)
        verification_start(verification, &tokens->verifier, tokens->unchecked->jwt,
                           tokens->request);
    else
        tokens->on_verified(tokens, status);
}

void gather_tokens_verify(struct gather_tokens *tokens, const struct router *router,
                          const struct request *request) {
    tokens->verifier = router_verifier(router);
    tokens->request = request;
    tokens->verification.on_done = on_one_verified;
    verification_start(&tokens->verification, &tokens->verifier, tokens->unchecked->jwt, request);
}

void gather_tokens_cancel(struct gather_tokens *tokens) {
    verification_cancel(&tokens->verification);
}

void gather_tokens_fini(struct gather_tokens *tokens) {
    name_table_fini(&tokens->by_text);
    for (struct gather_token *token = tokens->first, *next; token; token = next) {
        next = token->next;
        jwt_release(token->jwt);
        free(token);
    }
}
