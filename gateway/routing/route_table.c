#include "gateway/routing/route_table.h"

#include "rpc/call/authority.h"
#include "rpc/call/path.h"

#include <stdlib.h>

struct route_entry {
    struct text match;
    const struct route_config *route;
    const struct authority *host; /* NULL if the route has none, or one that is not valid. */
    bool is_guarded;              /* The route has `auth`. */
};

/* Building. */

/* Any total order would do. Lengths are cheaper to compare than the prefixes that paths share. */
static int compare_matches(struct text a, struct text b) {
    return a.length == b.length ? memcmp(a.data, b.data, a.length) : a.length < b.length ? -1 : 1;
}

static int compare_entries(const void *left, const void *right) {
    const struct route_entry *one = left, *other = right;
    int order = compare_matches(one->match, other->match);
    return order ? order : route_compare_precedence(one->route, other->route);
}

static bool add_entry(struct route_table *table, const struct route_config *route,
                      struct text match) {
    struct route_entry *entry = &table->entries[table->count++];
    *entry =
        (struct route_entry){.match = match, .route = route, .is_guarded = route_has_auth(route)};
    table->longest_match = size_max(table->longest_match, entry->match.length);
    table->has_auth |= entry->is_guarded;
    table->has_origins |= route->origins.count > 0;
    if (!route->host)
        return true;
    table->has_hosts = true;
    table->has_guarded_hosts |= entry->is_guarded;
    struct authority *host = arena_allocate(&table->arena, 1, sizeof *host);
    if (host && !authority_parse_pattern(text_of(route->host), host))
        entry->host = host;
    return host != NULL;
}

static bool add_normalized_entries(struct route_table *table) {
    table->normalized = arena_allocate(&table->arena, table->count, sizeof *table->normalized);
    if (!table->normalized)
        return false;
    for (size_t i = 0; i < table->count; i++) {
        struct route_entry entry = table->entries[i];
        char *storage = arena_allocate(&table->arena, entry.match.length, 1);
        if (!storage)
            return false;
        entry.match = path_normalize(entry.match, PATH_DECODE_FIRST, storage);
        table->normalized[i] = entry;
    }
    qsort(table->normalized, table->count, sizeof *table->normalized, compare_entries);
    return true;
}

bool route_table_init(struct route_table *table, const struct route_config *routes, size_t count) {
    *table = (struct route_table){0};
    table->entries = arena_allocate(&table->arena, 2 * count + 1, sizeof *table->entries);
    if (!table->entries)
        return false;
    for (size_t i = 0; i < count; i++)
        if (!add_entry(table, &routes[i], text_of(routes[i].match)) ||
            (route_covers_inference_root(&routes[i]) &&
             !add_entry(table, &routes[i], TEXT(INFERENCE_HTTP_ROOT))))
            return false;
    qsort(table->entries, table->count, sizeof *table->entries, compare_entries);
    return !(table->has_auth || table->has_origins) || add_normalized_entries(table);
}

void route_table_fini(struct route_table *table) {
    arena_fini(&table->arena);
}

/* Searching. */

/* Visits the entries whose match covers a path and whose host is the request's, in order of
 * precedence. */
struct search {
    const struct request *request;
    const struct route_entry *first, *end;
    const struct route_entry *next; /* The next entry that may have `prefix` as its match. */
    struct text prefix;     /* The prefix of the path that is being tried. It only shrinks. */
    size_t exact_length;    /* A prefix this long or longer counts as the whole path. */
    const char *host_error; /* Why the request's host is invalid, or NULL. */
    struct authority host;  /* Set only if it is valid, and some route has a host. */
};

static void search_init(struct search *search, const struct route_table *table,
                        const struct route_entry *entries, const struct request *request,
                        struct text path) {
    search->request = request;
    search->first = entries;
    search->next = search->end = entries + table->count;
    search->prefix = (struct text){path.data, size_min(path.length, table->longest_match) + 1};
    search->exact_length = path.length;
    search->host_error = table->has_hosts ? authority_parse(request->host, &search->host) : NULL;
}

/* Only the whole path, and its prefixes that end in / or a dot, can be a match. */
static bool search_shorter_prefix(struct search *search) {
    const char *path = search->prefix.data;
    size_t length = search->prefix.length - 1;
    while (length && length < search->exact_length && path[length - 1] != '/' &&
           path[length - 1] != '.')
        length--;
    search->prefix.length = length;
    search->next = search->first;
    for (const struct route_entry *high = search->end; length && search->next < high;) {
        const struct route_entry *middle = search->next + (high - search->next) / 2;
        if (compare_matches(middle->match, search->prefix) < 0)
            search->next = middle + 1;
        else
            high = middle;
    }
    return length != 0;
}

static bool has_host(const struct search *search, const struct route_entry *entry) {
    const struct authority *wanted = entry->host;
    if (!wanted || search->host_error || !authority_covers(wanted, &search->host))
        return false;
    if (wanted->port == AUTHORITY_NO_PORT || wanted->port == search->host.port)
        return true;
    if (search->host.port != AUTHORITY_NO_PORT)
        return false;
    /* The caller chooses the scheme, so for a guarded route either default port counts. */
    if (entry->is_guarded)
        return wanted->port == HTTP_PORT || wanted->port == HTTPS_PORT;
    return wanted->port ==
           authority_default_port(headers_find(&search->request->headers, TEXT(":scheme")));
}

/* Do not call this again after it has returned NULL. */
static const struct route_entry *search_next(struct search *search) {
    do {
        while (search->next < search->end && text_equals(search->next->match, search->prefix)) {
            const struct route_entry *entry = search->next++;
            if (!entry->route->host || has_host(search, entry))
                return entry;
        }
    } while (search_shorter_prefix(search));
    return NULL;
}

static bool has_header(const struct headers *headers, const struct header_config *wanted) {
    struct text name = text_of(wanted->item.name), value = text_of(wanted->value);
    for (size_t i = 0; i < headers->count; i++)
        if (text_equals(headers->fields[i].name, name) &&
            text_equals(headers->fields[i].value, value))
            return true;
    return false;
}

static bool has_headers(const struct request *request, const struct route_config *route) {
    for (size_t i = 0; i < route->headers.count; i++)
        if (!has_header(&request->headers, &route->headers.at[i]))
            return false;
    return true;
}

const struct route_config *route_table_find(const struct route_table *table,
                                            const struct request *request) {
    struct search search;
    search_init(&search, table, table->entries, request, request->path);
    for (const struct route_entry *entry; (entry = search_next(&search));)
        if (has_headers(request, entry->route))
            return entry->route;
    return NULL;
}

const struct route_config *
route_table_find_if(const struct route_table *table, const struct request *request,
                    bool (*accepts)(const struct route_config *route, void *argument),
                    void *argument) {
    struct search search;
    search_init(&search, table, table->entries, request, request->path);
    for (const struct route_entry *entry; (entry = search_next(&search));)
        if (has_headers(request, entry->route) && accepts(entry->route, argument))
            return entry->route;
    return NULL;
}

void route_table_visit(const struct route_table *table, const struct request *request,
                       bool (*visit)(const struct route_config *route, void *argument),
                       void *argument) {
    struct search search;
    search_init(&search, table, table->entries, request, request->path);
    for (const struct route_entry *entry; (entry = search_next(&search));)
        if (!visit(entry->route, argument))
            return;
}

/* Ambiguous requests. */

/* A request, and the route that it matched. */
struct choice {
    const struct request *request;
    const struct route_config *route;
    const struct route_checks *checks;
};

static bool has_element(struct text list, struct text element) {
    while (list.data)
        if (text_equals(text_trim(text_split(&list, ',')), element))
            return true;
    return false;
}

/* Backends differ on which value of a repeated header counts, and may split a list, join repeats,
 * trim a value, or take _ for - in a name. */
static enum certainty certainty_of_header(const struct headers *headers,
                                          const struct header_config *wanted) {
    struct text name = text_of(wanted->item.name), value = text_of(wanted->value), rest = value;
    struct text first_element = text_trim(text_split(&rest, ','));
    bool may_hold = false, may_fail = false;
    for (size_t i = 0; i < headers->count; i++) {
        const struct header *field = &headers->fields[i];
        if (!header_name_is_spelling_of(field->name, name))
            continue;
        may_fail |= !text_equals(field->name, name) || !text_equals(field->value, value);
        may_hold |= header_is_pseudo(field) ? text_equals_ignoring_case(field->value, value)
                                            : has_element(field->value, first_element);
    }
    return !may_hold ? NEVER_HOLDS : may_fail ? MAY_HOLD : ALWAYS_HOLDS;
}

static enum certainty certainty_of_headers(const struct request *request,
                                           const struct route_config *route) {
    enum certainty least = ALWAYS_HOLDS;
    for (size_t i = 0; i < route->headers.count && least != NEVER_HOLDS; i++) {
        enum certainty certainty = certainty_of_header(&request->headers, &route->headers.at[i]);
        least = certainty < least ? certainty : least;
    }
    return least;
}

static enum certainty certainty_of_fields(const struct choice *choice,
                                          const struct route_config *route) {
    return route->fields.count ? choice->checks->has_fields(choice->checks, route) : ALWAYS_HOLDS;
}

static enum certainty certainty_of_route(const struct choice *choice,
                                         const struct route_config *route) {
    enum certainty headers = certainty_of_headers(choice->request, route);
    enum certainty fields = headers == NEVER_HOLDS ? headers : certainty_of_fields(choice, route);
    return fields < headers ? fields : headers;
}

static bool is_guarded(const struct choice *choice, const struct route_entry *entry) {
    return entry->is_guarded || (choice->request->origin.data &&
                                 choice->checks->refuses_origin(choice->checks, entry->route));
}

/* Returns another guarded route that a backend may match the request to, or NULL. */
static const struct route_config *find_guarded_alternative(struct search *search,
                                                           const struct choice *choice,
                                                           struct text chosen_match) {
    const struct request *request = choice->request;
    const struct route_config *chosen = choice->route;
    for (const struct route_entry *entry; (entry = search_next(search));) {
        const struct route_config *route = entry->route;
        /* A file with both /a/ and /A/ states that its backends tell them apart. */
        if (text_equals(entry->match, chosen_match) && strcmp(route->match, chosen->match) != 0)
            continue;
        enum certainty certainty = certainty_of_route(choice, route);
        if (certainty != NEVER_HOLDS && route != chosen && is_guarded(choice, entry))
            return route;
        if (certainty == ALWAYS_HOLDS && route_covers(route, request->path))
            return NULL;
    }
    return NULL;
}

static struct status check_normalized_path(const struct route_table *table,
                                           const struct choice *choice, struct text path,
                                           struct text chosen_match) {
    const struct request *request = choice->request;
    struct search search;
    search_init(&search, table, table->normalized, request, path);
    if (search.host_error && table->has_guarded_hosts)
        return request_refuse_host(request->host, search.host_error);
    /* Many servers take /admin/ for /admin. */
    search.exact_length -= path.length && path.data[path.length - 1] == '/';
    const struct route_config *other = find_guarded_alternative(&search, choice, chosen_match);
    if (!other)
        return (struct status){0};
    const char *guard = route_has_auth(other) ? "needs authentication" : "refuses this origin";
    if (route_covers(other, request->path) &&
        (certainty_of_fields(choice, other) == MAY_HOLD ||
         certainty_of_fields(choice, choice->route) == MAY_HOLD))
        return status_new(RPC_INVALID_ARGUMENT,
                          "the request's message may be read as that of another route, which "
                          "%s; send well-formed JSON or protobuf under its own content "
                          "type, and write each field that chooses a route exactly",
                          guard);
    if (route_covers(other, request->path))
        return status_new(RPC_INVALID_ARGUMENT,
                          "the headers may be read as those of another route, which %s; "
                          "send each header that chooses a route once, with one value",
                          guard);
    return status_new(RPC_INVALID_ARGUMENT,
                      "the path %.*s may be read as another, which %s; check its "
                      "letter case, and write it without escapes, parameters or extra slashes",
                      TEXT_ARGS(request_quoted_path(request)), guard);
}

static struct status check_in_order(const struct route_table *table, const struct choice *choice,
                                    enum path_order order) {
    struct normal_path path, match;
    bool is_allocated = normal_path_init(&path, choice->request->path, order);
    is_allocated &= normal_path_init(&match, text_of(choice->route->match), PATH_DECODE_FIRST);
    struct status status = is_allocated
                               ? check_normalized_path(table, choice, path.text, match.text)
                               : status_no_memory();
    normal_path_fini(&path);
    normal_path_fini(&match);
    return status;
}

struct status route_table_check_ambiguity(const struct route_table *table,
                                          const struct route_config *route,
                                          const struct request *request,
                                          const struct route_checks *checks) {
    const struct choice choice = {request, route, checks};
    struct status status = check_in_order(table, &choice, PATH_DECODE_FIRST);
    if (status.code == RPC_OK && memchr(request->path.data, ';', request->path.length))
        return check_in_order(table, &choice, PATH_DROP_PARAMETERS_FIRST);
    return status;
}
