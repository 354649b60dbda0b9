#include "gateway/server/listener_names.h"

#include <netdb.h>
#include <stdlib.h>

struct name_lookup {
    char name[NI_MAXHOST];
    int error; /* From getaddrinfo. */
    struct addrinfo *found;
};

struct listener_names {
    atomic_size_t references;
    atomic_bool is_resolved; /* Until it is set, only the lookup thread may use the results. */
    size_t count;
    struct name_lookup lookups[];
};

void listener_names_release(struct listener_names *names) {
    if (!names || atomic_fetch_sub(&names->references, 1) > 1)
        return;
    for (size_t i = 0; i < names->count; i++)
        if (names->lookups[i].found)
            freeaddrinfo(names->lookups[i].found);
    free(names);
}

static void *resolve(void *argument) {
    struct listener_names *names = argument;
    for (struct name_lookup *lookup = names->lookups; lookup < names->lookups + names->count;
         lookup++)
        lookup->error = getaddrinfo(lookup->name, NULL,
                                    &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &lookup->found);
    atomic_store(&names->is_resolved, true);
    listener_names_release(names);
    return NULL;
}

static void add_name(struct listener_names *names, const struct listener_config *listener) {
    struct text host = listener->address.location.host;
    if (host.data)
        snprintf(names->lookups[names->count++].name, NI_MAXHOST, "%.*s", TEXT_ARGS(host));
}

struct listener_names *listener_names_new(const struct config *config) {
    struct listener_names *names =
        calloc(1, sizeof *names + (config->listeners.count + 1) * sizeof(struct name_lookup));
    if (!names)
        return NULL;
    add_name(names, &config->admin);
    for (size_t i = 0; i < config->listeners.count; i++)
        add_name(names, &config->listeners.at[i]);
    names->is_resolved = names->count == 0;
    names->references = names->is_resolved ? 1 : 2;
    if (names->is_resolved)
        return names;
    pthread_t thread;
    if (pthread_create(&thread, NULL, resolve, names) != 0) {
        free(names);
        return NULL;
    }
    pthread_detach(thread);
    return names;
}

bool listener_names_are_resolved(const struct listener_names *names) {
    return atomic_load(&names->is_resolved);
}

const char *listener_names_find(const struct listener_names *names, struct text host,
                                const struct addrinfo **found) {
    for (size_t i = 0; i < names->count && listener_names_are_resolved(names); i++) {
        const struct name_lookup *lookup = &names->lookups[i];
        if (text_equals(host, text_of(lookup->name))) {
            *found = lookup->found;
            return lookup->error ? gai_strerror(lookup->error) : NULL;
        }
    }
    return "its name was not resolved in time";
}
