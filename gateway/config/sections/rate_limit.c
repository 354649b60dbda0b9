/* A route's `rate_limit` section. */
#include "gateway/config/sections/sections.h"

#include <math.h>
#include <stdlib.h>

/* At the highest rate, rounding the interval to nanoseconds is an error of 0.5% at most. */
enum { MIN_INTERVAL_NS = 100, MAX_BURST = 1000000000, MAX_REFILL_WEEKS = 520 };

static double period_ns_of(struct text unit) {
    return text_has_token(TEXT("s,sec,second"), unit)   ? 1e9
           : text_has_token(TEXT("m,min,minute"), unit) ? 60e9
           : text_has_token(TEXT("h,hour"), unit)       ? 3600e9
                                                        : 0;
}

static void parse_rate(struct loader *loader, struct value value, void *out) {
    struct text unit = text_of(value.text), number = text_trim(text_split(&unit, '/'));
    char *end = NULL;
    bool is_decimal = number.length && strspn(number.data, "0123456789.") == number.length;
    double count = is_decimal && unit.data ? strtod(number.data, &end) : 0;
    double interval_ns = count > 0 ? period_ns_of(text_trim(unit)) / count : 0;
    if (end != number.data + number.length || interval_ns < MIN_INTERVAL_NS ||
        interval_ns > (double)WEEK)
        loader_error(loader, value.line,
                     "%s cannot be \"%.80s\"; write calls per second, minute or hour, as in 100/s, "
                     "600/m or 5000/h, up to 10000000/s",
                     value.key, value.text);
    else
        *(struct rate_config *)out =
            (struct rate_config){value.text, (size_t)ceil(count), (int64_t)(interval_ns + 0.5)};
}

static const struct value_type rate_type = {
    .parse = parse_rate, .description = "a rate, such as 100/s, 600/m or 5000/h"};

static void check_rate_limit(struct loader *loader, void *item) {
    struct rate_limit_config *limit = item;
    if (!limit->burst)
        limit->burst = limit->rate.count;
    if (limit->burst > (size_t)(MAX_REFILL_WEEKS * WEEK / limit->rate.interval_ns))
        loader_error(loader, config_line(item, &limit->burst),
                     "a burst of %zu would take over ten years to refill at %s; lower it",
                     limit->burst, limit->rate.text);
}

static const struct option rate_limit_options[] = {
    {"rate", offsetof(struct rate_limit_config, rate), &rate_type, .is_required = true,
     .help = "How many calls the whole process admits, for each value of `by`."},
    {"burst", offsetof(struct rate_limit_config, burst), &count_type, .min = 1, .max = MAX_BURST,
     .help = "How many calls may come at once after a pause. The default is the number in `rate`."},
    {"by", offsetof(struct rate_limit_config, by), .section = &request_key_section,
     .help = "Limit each value of this key separately. Without it, all calls share the rate."},
};
const struct section rate_limit_section = {"a rate limit",
                                           "rate_limit: {rate: 100/s, by: {client: address}}",
                                           OPTIONS(struct rate_limit_config, rate_limit_options),
                                           .has_shorthand = true, .check = check_rate_limit};
