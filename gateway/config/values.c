#include "gateway/config/values.h"

#include "gateway/config/spelling.h"
#include "rpc/base/cgroup.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

struct unit {
    const char *name;
    double scale;
};

static const struct unit size_units[] = {
    {"GiB", 1 << 30}, {"MiB", 1 << 20}, {"KiB", 1 << 10}, {"B", 1},        {"", 1},
    {"GB", 1e9},      {"MB", 1e6},      {"KB", 1e3},      {"G", 1 << 30},  {"M", 1 << 20},
    {"K", 1 << 10},   {"Gi", 1 << 30},  {"Mi", 1 << 20},  {"Ki", 1 << 10}, {NULL, 0}};

static const struct unit time_units[] = {{"h", 3600e9}, {"m", 60e9},   {"s", 1e9},   {"ms", 1e6},
                                         {"us", 1e3},   {"min", 60e9}, {"sec", 1e9}, {NULL, 0}};

static void reject(struct loader *loader, struct value value, const char *mend) {
    const char *dollar = strchr(value.text, '$');
    bool lacks_braces = dollar && isalpha((unsigned char)dollar[1]);
    loader_error(loader, value.line, "%s cannot be \"%.*s\"; %s", value.key,
                 TEXT_ARGS(text_clip(text_of(value.text), 120)),
                 lacks_braces ? "write a variable with braces: ${NAME}" : mend);
}

void parse_text(struct loader *loader, struct value value, void *out) {
    *(const char **)out = value.text;
}

static const char *beside_the_file(struct loader *loader, const char *prefix, const char *path) {
    const char *file = loader->config->path, *slash = file ? strrchr(file, '/') : NULL;
    int folder_length = slash && *path && *path != '/' ? (int)(slash - file) + 1 : 0;
    size_t size = strlen(prefix) + (size_t)folder_length + strlen(path) + 1;
    char *joined = loader_allocate(loader, size, 1);
    snprintf(joined, size, "%s%.*s%s", prefix, folder_length, file ? file : "", path);
    return joined;
}

void parse_path(struct loader *loader, struct value value, void *out) {
    *(const char **)out = beside_the_file(loader, "", value.text);
}

void parse_header_name(struct loader *loader, struct value value, void *out) {
    char *name = loader_copy(loader, text_of(value.text));
    for (char *c = name; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    const char *token = name + (*name == ':');
    if (!*token || token[strspn(token, "abcdefghijklmnopqrstuvwxyz0123456789!#$%&'*+-.^_`|~")])
        reject(loader, value, "write a header's name, such as x-user-id");
    *(const char **)out = name;
}

/* Its index, or -1 after reporting the mistake. */
static int find_keyword(struct loader *loader, struct value value, const char *const *keywords) {
    struct spelling spelling = {.word = value.text};
    for (int i = 0; keywords[i]; i++) {
        if (strcasecmp(value.text, keywords[i]) == 0)
            return i;
        spelling_offer(&spelling, keywords[i]);
    }
    reject(loader, value, spelling_advice(&spelling));
    return -1;
}

void parse_boolean(struct loader *loader, struct value value, void *out) {
    static const char *const words[] = {"true", "false", "yes", "no", "on", "off", NULL};
    *(bool *)out = find_keyword(loader, value, words) % 2 == 0;
}

void parse_keyword(struct loader *loader, struct value value, void *out) {
    int index = find_keyword(loader, value, value.option->keywords);
    if (index >= 0)
        memcpy(out, &index, sizeof index);
}

static void read_count(struct loader *loader, struct value value, const char *or_else,
                       size_t *out) {
    uint64_t count;
    if (text_to_number(text_of(value.text), value.option->max, &count) &&
        count >= value.option->min) {
        *out = count;
        return;
    }
    char mend[96];
    snprintf(mend, sizeof mend, "write a whole number from %" PRIu64 " to %" PRIu64 "%s",
             value.option->min, value.option->max, or_else);
    reject(loader, value, mend);
}

void parse_count(struct loader *loader, struct value value, void *out) {
    read_count(loader, value, "", out);
}

static bool is_one_of(struct value value, const char *words) {
    return text_has_token(text_of(words), text_of(value.text));
}

void parse_count_or_off(struct loader *loader, struct value value, void *out) {
    if (is_one_of(value, "off,false,no"))
        *(size_t *)out = 0;
    else if (!is_one_of(value, "on,true,yes")) /* Which leave the default. */
        read_count(loader, value, ", or off", out);
}

void parse_count_or_any(struct loader *loader, struct value value, void *out) {
    if (is_one_of(value, "any"))
        *(size_t *)out = 0;
    else
        read_count(loader, value, ", or any", out);
}

void parse_workers(struct loader *loader, struct value value, void *out) {
    if (strcasecmp(value.text, "auto") == 0)
        *(size_t *)out = size_min(cgroup_cpus(), value.option->max);
    else
        read_count(loader, value, ", or auto", out);
}

/* Reads "1.5GiB" or "1m30s" as a sum. False if it is anything else. */
static bool read_quantity(const char *text, const struct unit *units, double *out) {
    *out = 0;
    do {
        char *end;
        size_t digits = strspn(text, "0123456789.");
        double number = strtod(text, &end);
        if (digits == 0 || end != text + digits)
            return false;
        text = end + strspn(end, " ");
        struct text name = {text, strcspn(text, "0123456789. ")};
        const struct unit *unit = units;
        while (unit->name && !text_equals_ignoring_case(name, text_of(unit->name)))
            unit++;
        text += name.length;
        text += strspn(text, " ");
        /* Zero needs no unit. A number without one is whole, and is the last term. */
        if ((!unit->name && (number > 0 || name.length)) ||
            (name.length == 0 && (*text || number > floor(number))))
            return false;
        *out += number * unit->scale;
    } while (*text);
    return true;
}

static const struct unit *unit_for(uint64_t amount, const struct unit *units) {
    while (amount && amount % (uint64_t)units->scale)
        units++;
    return units;
}

static uint64_t parse_quantity(struct loader *loader, struct value value, const struct unit *units,
                               const char *example) {
    uint64_t min = value.option->min, max = value.option->max;
    double amount;
    if (read_quantity(value.text, units, &amount) && amount >= (double)min && amount <= (double)max)
        return (uint64_t)(amount + 0.5); // NOLINT(bugprone-incorrect-roundings): never negative.
    const struct unit *low = unit_for(min, units), *high = unit_for(max, units);
    char mend[128];
    snprintf(mend, sizeof mend, "write a number and a unit, such as %s, from %g%s to %g%s", example,
             (double)min / low->scale, min ? low->name : "", (double)max / high->scale, high->name);
    reject(loader, value, mend);
    return min;
}

void parse_size(struct loader *loader, struct value value, void *out) {
    *(size_t *)out = parse_quantity(loader, value, size_units, "64KiB or 2MiB");
}

void parse_duration(struct loader *loader, struct value value, void *out) {
    *(int64_t *)out = (int64_t)parse_quantity(loader, value, time_units, "500ms or 30s");
}

void parse_duration_or_off(struct loader *loader, struct value value, void *out) {
    if (is_one_of(value, "off,false,no"))
        *(int64_t *)out = 0;
    else if (!is_one_of(value, "on,true,yes"))
        parse_duration(loader, value, out);
    else if (!value.option->default_text)
        loader_warn(loader, value.line,
                    "%s has no default, so \"%s\" leaves it off; write a duration, such as 50ms",
                    value.key, value.text);
}

/* The option's `min` is the lowest port. */
void parse_address(struct loader *loader, struct value value, void *out) {
    struct config_address *address = out;
    bool is_unix = strncmp(value.text, "unix:", 5) == 0;
    address->text = value.text;
    const char *fault =
        location_parse(is_unix ? beside_the_file(loader, "unix:", value.text + 5) : value.text,
                       &address->location);
    if (!fault && !is_unix && address->location.port < value.option->min)
        fault = "the port must be from 1 to 65535";
    if (value.text[0] == '-') /* It would pass for a host's name. */
        fault = "put a space after the dash";
    else if (fault && !is_unix && strchr(value.text, ' '))
        fault = "write one address with no spaces, or several as a list: [HOST:PORT, HOST:PORT]";
    if (fault)
        reject(loader, value, fault);
}

void parse_address_or_off(struct loader *loader, struct value value, void *out) {
    if (strcasecmp(value.text, "off") != 0)
        parse_address(loader, value, out);
}

void parse_log_target(struct loader *loader, struct value value, void *out) {
    if (strcasecmp(value.text, "stdout") == 0)
        *(const char **)out = "stdout";
    else if (!*value.text ||
             text_has_token(TEXT("on,true,yes,false,no,none,stderr,-"), text_of(value.text)))
        reject(loader, value, "write off, stdout, or a path such as calls.log");
    else if (strcasecmp(value.text, "off") != 0)
        parse_path(loader, value, out);
}
