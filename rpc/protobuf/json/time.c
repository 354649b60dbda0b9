#include "rpc/protobuf/json/time.h"

#include "rpc/protobuf/json/number.h"

#include <stdlib.h>

enum { NANOS_PER_SECOND = 1000000000, SECONDS_PER_DAY = 86400, DAYS_PER_400_YEARS = 146097 };

static const int64_t FIRST_SECOND = -62135596800; /* 0001-01-01T00:00:00Z */
static const int64_t LAST_SECOND = 253402300799;  /* 9999-12-31T23:59:59Z */
static const int64_t MAX_DURATION = 315576000000;

/* Counted from 0001-01-01, in the Gregorian calendar. */
static int days_before_year(int year) {
    int past = year + 399; /* Shifted by 400 years, so that year 0 needs no special case. */
    return past * 365 + past / 4 - past / 100 + past / 400 - DAYS_PER_400_YEARS;
}

/* Month 13 gives the length of the year. */
static int days_before_month(int year, int month) {
    static const int days[] = {0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365};
    bool is_leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    return days[month - 1] + (is_leap && month > 2);
}

static bool take(struct text *rest, char c) {
    if (!rest->length || rest->data[0] != c)
        return false;
    *rest = text_after(*rest, 1);
    return true;
}

static struct text take_digits(struct text *rest) {
    struct text digits = {rest->data, 0};
    while (digits.length < rest->length && rest->data[digits.length] >= '0' &&
           rest->data[digits.length] <= '9')
        digits.length++;
    *rest = text_after(*rest, digits.length);
    return digits;
}

static bool take_number(struct text *rest, size_t width, int min, int max, int *out) {
    struct text digits = take_digits(rest);
    uint64_t value;
    if (digits.length != width || !text_to_number(digits, (uint64_t)max, &value))
        return false;
    *out = (int)value;
    return *out >= min;
}

static bool take_fraction(struct text *rest, int32_t *nanos) {
    *nanos = 0;
    if (!take(rest, '.'))
        return true;
    struct text digits = take_digits(rest);
    for (size_t i = 0; i < 9; i++)
        *nanos = *nanos * 10 + (i < digits.length ? digits.data[i] - '0' : 0);
    return digits.length >= 1 && digits.length <= 9;
}

/* Reads HH:MM, as seconds. */
static bool take_clock(struct text *rest, int *seconds) {
    int hour, minute;
    if (!take_number(rest, 2, 0, 23, &hour) || !take(rest, ':') ||
        !take_number(rest, 2, 0, 59, &minute))
        return false;
    *seconds = hour * 3600 + minute * 60;
    return true;
}

static bool take_date(struct text *rest, int *days) {
    int year, month, day;
    if (!take_number(rest, 4, 0, 9999, &year) || !take(rest, '-') ||
        !take_number(rest, 2, 1, 12, &month) || !take(rest, '-'))
        return false;
    int before = days_before_month(year, month);
    if (!take_number(rest, 2, 1, days_before_month(year, month + 1) - before, &day))
        return false;
    *days = days_before_year(year) + before + day - 1;
    return true;
}

static bool is_valid_timestamp(struct time_value time) {
    return time.seconds >= FIRST_SECOND && time.seconds <= LAST_SECOND && time.nanos >= 0 &&
           time.nanos < NANOS_PER_SECOND;
}

bool timestamp_read(struct text text, struct time_value *time) {
    int days, clock, second, offset = 0;
    if (!take_date(&text, &days) || !take(&text, 'T') || !take_clock(&text, &clock) ||
        !take(&text, ':') || !take_number(&text, 2, 0, 59, &second) ||
        !take_fraction(&text, &time->nanos))
        return false;
    bool is_behind = take(&text, '-');
    if (is_behind || take(&text, '+') ? !take_clock(&text, &offset) : !take(&text, 'Z'))
        return false;
    time->seconds = FIRST_SECOND + (int64_t)days * SECONDS_PER_DAY + clock + second +
                    (is_behind ? offset : -offset);
    return text.length == 0 && is_valid_timestamp(*time);
}

bool duration_read(struct text text, struct time_value *time) {
    int sign = take(&text, '-') ? -1 : 1;
    uint64_t seconds;
    int32_t nanos;
    if (!text_to_number(take_digits(&text), (uint64_t)MAX_DURATION, &seconds) ||
        !take_fraction(&text, &nanos))
        return false;
    *time = (struct time_value){sign * (int64_t)seconds, sign * nanos};
    return text_equals(text, TEXT("s"));
}

static char *put_digits(char *at, int value, int width) {
    for (int i = width; i--; value /= 10)
        at[i] = (char)('0' + value % 10);
    return at + width;
}

static char *put_part(char *at, char separator, int value) {
    *at = separator;
    return put_digits(at + 1, value, 2);
}

/* Stores a fraction of 0, 3, 6 or 9 digits, and then the suffix. */
static char *put_fraction(char *at, int32_t nanos, char suffix) {
    if (nanos) {
        int width = 9;
        for (; nanos % 1000 == 0; nanos /= 1000)
            width -= 3;
        *at = '.';
        at = put_digits(at + 1, nanos, width);
    }
    *at = suffix;
    return at + 1;
}

char *timestamp_put(char *at, struct time_value time) {
    if (!is_valid_timestamp(time))
        return NULL;
    int days = (int)((time.seconds - FIRST_SECOND) / SECONDS_PER_DAY);
    int clock = (int)((time.seconds - FIRST_SECOND) % SECONDS_PER_DAY);
    /* The estimates of the year and the month are each exact or one too low. */
    int year = 1 + (int)((int64_t)days * 400 / DAYS_PER_400_YEARS);
    year += days >= days_before_year(year + 1);
    days -= days_before_year(year);
    int month = 1 + days / 31;
    month += days >= days_before_month(year, month + 1);

    at = put_digits(at, year, 4);
    at = put_part(at, '-', month);
    at = put_part(at, '-', days - days_before_month(year, month) + 1);
    at = put_part(at, 'T', clock / 3600);
    at = put_part(at, ':', clock / 60 % 60);
    at = put_part(at, ':', clock % 60);
    return put_fraction(at, time.nanos, 'Z');
}

char *duration_put(char *at, struct time_value time) {
    bool is_negative = time.seconds < 0 || time.nanos < 0;
    if (time.seconds < -MAX_DURATION || time.seconds > MAX_DURATION ||
        time.nanos <= -NANOS_PER_SECOND || time.nanos >= NANOS_PER_SECOND ||
        (is_negative && (time.seconds > 0 || time.nanos > 0)))
        return NULL;
    if (is_negative)
        *at++ = '-';
    return put_fraction(number_put_unsigned(at, (uint64_t)llabs(time.seconds)), abs(time.nanos),
                        's');
}
