#include "http/date.h"

#include "os/clock.h"

typedef struct date {
    unsigned year;
    unsigned month; /* from 0, as are the rest */
    unsigned day;
    unsigned weekday;
    unsigned hour;
    unsigned minute;
    unsigned second;
} date;

uint64_t date_now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / NS_PER_MS;
}

static unsigned leap_days(unsigned year) {
    return year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
}

static unsigned month_days(const date *when) {
    static const unsigned days[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    return days[when->month] + (when->month == 1 ? leap_days(when->year) : 0);
}

static date date_at(uint64_t time_ms) {
    uint64_t minutes = time_ms / 1000 / 60;
    date when = {.year = 1970,
                 .day = (unsigned)(minutes / 60 / 24),
                 .hour = (unsigned)(minutes / 60 % 24),
                 .minute = (unsigned)(minutes % 60),
                 .second = (unsigned)(time_ms / 1000 % 60)};
    when.weekday = (when.day + 4) % 7; /* 1970 began on a Thursday */
    for (; when.day >= 365 + leap_days(when.year); when.year++) {
        when.day -= 365 + leap_days(when.year);
    }
    for (; when.month < 11 && when.day >= month_days(&when); when.month++) {
        when.day -= month_days(&when);
    }
    return when;
}

void date_put_http(writer *out, uint64_t time_ms) {
    static const char weekdays[][4] = {"Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat"};
    static const char months[][4] = {"Jan", "Feb", "Mar", "Apr", "May", "Jun",
                                     "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"};
    date when = date_at(time_ms);
    writer_format(out, "%s, %02u %s %u %02u:%02u:%02u GMT", weekdays[when.weekday], when.day + 1,
                  months[when.month], when.year, when.hour, when.minute, when.second);
}

void date_put_iso(writer *out, uint64_t time_ms) {
    date when = date_at(time_ms);
    writer_format(out, "%u-%02u-%02uT%02u:%02u:%02u.%03uZ", when.year, when.month + 1, when.day + 1,
                  when.hour, when.minute, when.second, (unsigned)(time_ms % 1000));
}
