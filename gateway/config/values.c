#include "gateway/config/values.h"

#include "gateway/config/spelling.h"
#include "rpc/base/cgroup.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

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

static uint64_t min_of(const struct option *option) {
    return option->type->units == time_units && !option->max ? MILLISECOND : option->min;
}

static uint64_t max_of(const struct option *option) {
    return option->type->units == time_units && !option->max ? WEEK : option->max;
}

/* Uses the largest unit that divides `amount`. */
static void add_amount(struct string *out, const char *prefix, uint64_t amount,
                       const struct unit *units) {
    while (units && amount % (uint64_t)units->scale)
        units++;
    const struct unit *unit = units && amount ? units : &(struct unit){"", 1};
    string_printf(out, " %s %" PRIu64 "%s", prefix, amount / (uint64_t)unit->scale, unit->name);
}

void describe_range(const struct option *option, struct string *out) {
    if (max_of(option)) {
        add_amount(out, "from", min_of(option), option->type->units);
        add_amount(out, "to", max_of(option), option->type->units);
    }
    if (option->type->alternative)
        string_printf(out, ", or %s", option->type->alternative);
}

static void reject(struct loader *loader, struct value value, const char *fix) {
    const char *dollar = strchr(value.text, '$');
    bool lacks_braces = dollar && isalpha((unsigned char)dollar[1]);
    loader_error(loader, value.line, "%s cannot be \"%.*s\"; %s", value.key,
                 TEXT_ARGS(text_clip(text_of(value.text), 120)),
                 lacks_braces ? "write a variable with braces: ${NAME}" : fix);
}

static void reject_with_range(struct loader *loader, struct value value, const char *start) {
    struct string fix = {0};
    string_add(&fix, text_of(start));
    describe_range(value.option, &fix);
    reject(loader, value, string_text(&fix).data);
    string_fini(&fix);
}

static void parse_text(struct loader *loader, struct value value, void *out) {
    *(const char **)out = value.text;
}

static const char *resolve_path(struct loader *loader, const char *prefix, const char *path) {
    const char *file = loader->config->path, *slash = file ? strrchr(file, '/') : NULL;
    int folder_length = slash && *path && *path != '/' ? (int)(slash - file) + 1 : 0;
    size_t size = strlen(prefix) + (size_t)folder_length + strlen(path) + 1;
    char *joined = loader_allocate(loader, size, 1);
    snprintf(joined, size, "%s%.*s%s", prefix, folder_length, file ? file : "", path);
    return joined;
}

static void parse_path(struct loader *loader, struct value value, void *out) {
    *(const char **)out = resolve_path(loader, "", value.text);
}

static void parse_header_name(struct loader *loader, struct value value, void *out) {
    char *name = loader_copy(loader, text_of(value.text));
    for (char *c = name; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    const char *token = name + (*name == ':');
    if (!*token || !text_is_made_of(text_of(token), "!#$%&'*+-.^_`|~"))
        reject(loader, value, "write a header's name, such as x-user-id");
    *(const char **)out = name;
}

/* Returns the keyword's index, or -1 after reporting an error. */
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

static void parse_boolean(struct loader *loader, struct value value, void *out) {
    static const char *const words[] = {"true", "false", "yes", "no", "on", "off", NULL};
    *(bool *)out = find_keyword(loader, value, words) % 2 == 0;
}

static void parse_keyword(struct loader *loader, struct value value, void *out) {
    int index = find_keyword(loader, value, value.option->keywords);
    if (index >= 0)
        memcpy(out, &index, sizeof index);
}

static void parse_count(struct loader *loader, struct value value, void *out) {
    uint64_t count;
    if (text_to_number(text_of(value.text), value.option->max, &count) &&
        count >= value.option->min)
        *(size_t *)out = count;
    else
        reject_with_range(loader, value, "write a whole number");
}

static void parse_decimal(struct loader *loader, struct value value, void *out) {
    char *end;
    double number = strtod(value.text, &end);
    if (!*end && number >= (double)value.option->min && number <= (double)value.option->max)
        *(double *)out = number;
    else
        reject_with_range(loader, value, "write a number");
}

static bool is_one_of(struct value value, const char *words) {
    return text_has_token(text_of(words), text_of(value.text));
}

static void parse_count_or_off(struct loader *loader, struct value value, void *out) {
    if (is_one_of(value, "off,false,no"))
        *(size_t *)out = 0;
    else if (!is_one_of(value, "on,true,yes")) /* These words keep the default. */
        parse_count(loader, value, out);
}

static void parse_count_or_any(struct loader *loader, struct value value, void *out) {
    if (is_one_of(value, "any"))
        *(size_t *)out = 0;
    else
        parse_count(loader, value, out);
}

static void parse_workers(struct loader *loader, struct value value, void *out) {
    if (strcasecmp(value.text, "auto") == 0)
        *(size_t *)out = size_min(cgroup_cpus(), value.option->max);
    else
        parse_count(loader, value, out);
}

/* Reads a sum of terms with units, such as "1.5GiB" or "1m30s". Returns false for other text. */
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
        /* Zero needs no unit. A number without a unit must be whole, and must be the last term. */
        if ((!unit->name && (number > 0 || name.length)) ||
            (name.length == 0 && (*text || number > floor(number))))
            return false;
        *out += number * unit->scale;
    } while (*text);
    return true;
}

static uint64_t parse_quantity(struct loader *loader, struct value value, const char *fix) {
    uint64_t min = min_of(value.option), max = max_of(value.option);
    double amount;
    if (read_quantity(value.text, value.option->type->units, &amount) && amount >= (double)min &&
        amount <= (double)max)
        return (uint64_t)(amount + 0.5); // NOLINT(bugprone-incorrect-roundings): never negative.
    reject_with_range(loader, value, fix);
    return min;
}

static void parse_size(struct loader *loader, struct value value, void *out) {
    *(size_t *)out =
        parse_quantity(loader, value, "write a number and a unit, such as 64KiB or 2MiB,");
}

static void parse_duration(struct loader *loader, struct value value, void *out) {
    *(int64_t *)out =
        (int64_t)parse_quantity(loader, value, "write a number and a unit, such as 500ms or 30s,");
}

static void parse_duration_or_off(struct loader *loader, struct value value, void *out) {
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
static void parse_address(struct loader *loader, struct value value, void *out) {
    struct config_address *address = out;
    bool is_unix = strncmp(value.text, "unix:", 5) == 0;
    address->text = value.text;
    const char *problem = location_parse(
        is_unix ? resolve_path(loader, "unix:", value.text + 5) : value.text, &address->location);
    if (!problem && !is_unix && address->location.port < value.option->min)
        problem = "the port must be from 1 to 65535";
    if (value.text[0] == '-') /* Otherwise the text would pass for a host name. */
        problem = "put a space after the dash";
    else if (problem && !is_unix && strchr(value.text, ' '))
        problem = "write one address with no spaces, or several as a list: [HOST:PORT, HOST:PORT]";
    if (problem)
        reject(loader, value, problem);
}

static void parse_address_or_off(struct loader *loader, struct value value, void *out) {
    if (strcasecmp(value.text, "off") != 0)
        parse_address(loader, value, out);
}

static void parse_log_target(struct loader *loader, struct value value, void *out) {
    if (strcasecmp(value.text, "stdout") == 0)
        *(const char **)out = "stdout";
    else if (is_one_of(value, "on,true,yes,false,no,none,stderr,-"))
        reject(loader, value, "write off, stdout, or a path such as calls.log");
    else if (strcasecmp(value.text, "off") != 0)
        parse_path(loader, value, out);
}

const struct value_type text_type = {parse_text, "a string", NULL, NULL};
const struct value_type path_type = {parse_path, "a path", NULL, NULL};
const struct value_type header_name_type = {parse_header_name, "a header name", NULL, NULL};
const struct value_type boolean_type = {parse_boolean, "true or false", NULL, NULL};
const struct value_type keyword_type = {parse_keyword, "a keyword", NULL, NULL};
const struct value_type count_type = {parse_count, "an integer", NULL, NULL};
const struct value_type count_or_off_type = {parse_count_or_off, "an integer", "off", NULL};
const struct value_type count_or_any_type = {parse_count_or_any, "an integer", "any", NULL};
const struct value_type workers_type = {parse_workers, "an integer", "auto", NULL};
const struct value_type decimal_type = {parse_decimal, "a number", NULL, NULL};
const struct value_type size_type = {parse_size, "a size", NULL, size_units};
const struct value_type duration_type = {parse_duration, "a duration", NULL, time_units};
const struct value_type duration_or_off_type = {parse_duration_or_off, "a duration", "off",
                                                time_units};
const struct value_type address_type = {parse_address, "an address", NULL, NULL};
const struct value_type address_or_off_type = {parse_address_or_off, "an address", "off", NULL};
const struct value_type log_target_type = {parse_log_target, "a path, stdout", "off", NULL};
