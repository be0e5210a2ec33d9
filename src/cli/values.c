#include "cli/values.h"

#include <errno.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

#include "api/server.h"
#include "base/math.h"
#include "os/resources.h"

#define DIGITS "0123456789"

static bool parse_switch(const char *text, void *value) {
    *(bool *)value = true;
    return text == NULL;
}

static bool parse_text(const char *text, void *value) {
    *(const char **)value = text;
    return true;
}

static bool parse_texts(const char *text, void *value) {
    text_list *texts = value;
    if (texts->count == COUNT_OF(texts->items) || text[0] == '\0') {
        return false;
    }
    texts->items[texts->count++] = string_from(text);
    return true;
}

static bool parse_names(const char *text, void *value) {
    server_names *names = value;
    if (names->count == COUNT_OF(names->items) || text[0] == '\0') {
        return false;
    }
    names->items[names->count++] = text;
    return true;
}

static bool parse_log_format(const char *text, void *value) {
    static const char *const names[] = {
        [SERVER_LOG_TEXT] = "text", [SERVER_LOG_JSON] = "json", [SERVER_LOG_OFF] = "off"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strcmp(text, names[i]) == 0) {
            *(server_log_format *)value = (server_log_format)i;
            return true;
        }
    }
    return false;
}

/* Digits alone, or with a K for 1,024 of them: contexts are spoken of as "32k". Programs that write
 * JSON or YAML may spell a whole number as 4096.0 or 1e+06. */
static bool read_whole(const char *text, uint64_t most, uint64_t *number) {
    char *rest;
    errno = 0;
    *number = strtoull(text, &rest, 10);
    if (strspn(text, DIGITS) == 0 || errno != 0) {
        return false;
    }
    if (*rest == '.' || *rest == 'e' || *rest == 'E') {
        double real = strtod(text, &rest);
        if (errno != 0 || real != floor(real) || real >= 0x1p53) {
            return false;
        }
        *number = (uint64_t)real;
    }
    if (strcasecmp(rest, "k") == 0) {
        return !__builtin_mul_overflow(*number, KIB, number) && *number <= most;
    }
    return *rest == '\0' && *number <= most;
}

static bool parse_count(const char *text, void *value) {
    uint64_t number;
    bool parsed = read_whole(text, INT32_MAX, &number);
    *(uint32_t *)value = (uint32_t)number;
    return parsed;
}

static bool parse_limit(const char *text, void *value) {
    return parse_count(text, value) && *(uint32_t *)value > 0;
}

static bool parse_list(const char *text, bool (*parse_item)(const char *, void *),
                       count_list *list) {
    for (list->count = 0; list->count < COUNT_LIST_MAX;) {
        char item[16] = {0};
        size_t length = strcspn(text, ",");
        memcpy(item, text, MIN(length, sizeof item - 1));
        if (length >= sizeof item || !parse_item(item, &list->items[list->count++])) {
            return false;
        }
        if (text[length] == '\0') {
            return true;
        }
        text += length + 1;
    }
    return false;
}

static bool parse_counts(const char *text, void *value) {
    return parse_list(text, parse_count, value);
}

static bool parse_limits(const char *text, void *value) {
    return parse_list(text, parse_limit, value);
}

static bool parse_queue(const char *text, void *value) {
    uint32_t places;
    bool parsed = parse_count(text, &places);
    *(uint32_t *)value = places == 0 ? PLIM_QUEUE_NONE : places;
    return parsed;
}

static bool parse_port(const char *text, void *value) {
    uint64_t number;
    bool parsed = read_whole(text, UINT16_MAX, &number);
    *(uint16_t *)value = (uint16_t)number;
    return parsed;
}

static bool parse_seed(const char *text, void *value) {
    return read_whole(text, UINT64_MAX, value);
}

static bool parse_real(const char *text, void *value) {
    char *rest;
    double number = strtod(text, &rest);
    if (rest == text || *rest != '\0' || !(fabs(number) <= FLT_MAX)) {
        return false;
    }
    *(float *)value = (float)number;
    return true;
}

static bool parse_share(const char *text, void *value) {
    return parse_real(text, value) && *(float *)value > 0 && *(float *)value <= 1;
}

/* -1 is llama.cpp's older word for all. */
static bool parse_layers(const char *text, void *value) {
    uint32_t layers = INT32_MAX;
    bool parsed = strcmp(text, "all") == 0 || strcmp(text, "-1") == 0 || parse_count(text, &layers);
    *(uint32_t *)value = layers == 0 ? PLIM_LAYERS_NONE : layers;
    return parsed;
}

static bool parse_streaming(const char *text, void *value) {
    bool is_off = strcmp(text, "off") == 0;
    *(uint32_t *)value = is_off ? PLIM_STREAM_NONE : 0;
    return is_off || strcmp(text, "auto") == 0 || parse_limit(text, value);
}

/* Reads "12" or "1.5" from the front. Returns the unit that follows, or NULL. */
static const char *read_amount(const char *text, double *amount) {
    char *rest;
    *amount = strtod(text, &rest);
    if (rest == text || rest != text + strspn(text, DIGITS ".")) {
        return NULL;
    }
    return rest + strspn(rest, " ");
}

static bool parse_split(const char *text, void *value) {
    float *shares = memset(value, 0, PLIM_GPUS_MAX * sizeof(float));
    bool has_share = false;
    for (uint32_t i = 0; i < PLIM_GPUS_MAX; i++) {
        double amount;
        const char *rest = read_amount(text, &amount);
        if (rest == NULL || amount > FLT_MAX || (*rest != ',' && *rest != '\0')) {
            return false;
        }
        shares[i] = (float)amount;
        has_share = has_share || shares[i] > 0;
        if (*rest == '\0') {
            return has_share;
        }
        text = rest + 1;
    }
    return false;
}

/* K, M, G and T are powers of 1,024 however they are spelled: that is how memory is sold. */
static uint64_t unit_bytes(const char *unit) {
    static const char *const prefixes[] = {"k", "m", "g", "t"};
    if (unit[0] == '\0') {
        return GIB;
    }
    for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
        const char *rest = unit + 1;
        if (strncasecmp(unit, prefixes[i], 1) == 0 &&
            (rest[0] == '\0' || strcasecmp(rest, "b") == 0 || strcasecmp(rest, "i") == 0 ||
             strcasecmp(rest, "ib") == 0)) {
            return KIB << (10 * i);
        }
    }
    return strcasecmp(unit, "b") == 0 ? 1 : 0;
}

static bool parse_size(const char *text, void *value) {
    double amount;
    const char *unit = read_amount(text, &amount);
    double bytes = unit == NULL ? 0 : amount * (double)unit_bytes(unit);
    if (bytes < 1 || bytes >= 0x1p60) {
        return false;
    }
    *(uint64_t *)value = (uint64_t)bytes;
    return true;
}

/* A percentage is of the cgroup's limit, or without one of the machine's memory. */
static bool parse_host_size(const char *text, void *value) {
    double percent;
    const char *unit = read_amount(text, &percent);
    if (unit == NULL || strcmp(unit, "%") != 0) {
        return parse_size(text, value);
    }
    if (percent > 100) {
        return false;
    }
    *(uint64_t *)value = (uint64_t)((double)os_read_resources("").total_bytes * percent / 100);
    return *(uint64_t *)value > 0;
}

static bool parse_small_size(const char *text, void *value) {
    uint64_t bytes = 0;
    bool parsed = parse_size(text, &bytes) && bytes <= UINT32_MAX;
    *(uint32_t *)value = (uint32_t)bytes;
    return parsed;
}

static double unit_ms(const char *unit) {
    static const struct {
        const char *name;
        double ms;
    } units[] = {{"", 1e3}, {"ms", 1}, {"s", 1e3}, {"m", 60e3}, {"h", 3600e3}};
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        if (strcmp(unit, units[i].name) == 0) {
            return units[i].ms;
        }
    }
    return 0;
}

static bool parse_seconds(const char *text, void *value) {
    double amount;
    const char *unit = read_amount(text, &amount);
    double milliseconds = unit == NULL ? 0 : round(amount * unit_ms(unit));
    if (milliseconds < 1 || milliseconds > UINT32_MAX) {
        return false;
    }
    *(uint32_t *)value = (uint32_t)milliseconds;
    return true;
}

const value_kind value_switch = {parse_switch, sizeof(bool), "no value"};
const value_kind value_text = {parse_text, sizeof(const char *), "text"};
const value_kind value_texts = {parse_texts, sizeof(text_list),
                                "text that is not empty, up to 16 times"};
const value_kind value_names = {parse_names, sizeof(server_names), "a name, up to 16 times"};
const value_kind value_log_format = {parse_log_format, sizeof(server_log_format),
                                     "text, json or off"};
const value_kind value_count = {parse_count, sizeof(uint32_t), "a whole number below 2^31"};
const value_kind value_limit = {parse_limit, sizeof(uint32_t), "a whole number from 1 to 2^31 - 1"};
const value_kind value_counts = {parse_counts, sizeof(count_list),
                                 "up to 12 whole numbers with commas between them"};
const value_kind value_limits = {parse_limits, sizeof(count_list),
                                 "up to 12 numbers above 0 with commas between them"};
const value_kind value_queue = {parse_queue, sizeof(uint32_t), "a whole number below 2^31"};
const value_kind value_port = {parse_port, sizeof(uint16_t), "a port from 0 to 65535"};
const value_kind value_seed = {parse_seed, sizeof(uint64_t), "a whole number below 2^64"};
const value_kind value_real = {parse_real, sizeof(float), "a number"};
const value_kind value_share = {parse_share, sizeof(float), "a number above 0 and at most 1"};
const value_kind value_layers = {parse_layers, sizeof(uint32_t), "a number of layers, or all"};
const value_kind value_streaming = {parse_streaming, sizeof(uint32_t),
                                    "auto, off or a number of tokens"};
const value_kind value_split = {parse_split, PLIM_GPUS_MAX * sizeof(float),
                                "up to 8 shares with commas between them, as in 3,1"};
const value_kind value_size = {parse_size, sizeof(uint64_t),
                               "a size such as 3G, 1.5GiB or 3072M (a bare number means GiB)"};
const value_kind value_host_size = {
    parse_host_size, sizeof(uint64_t),
    "a size such as 3G, 1.5GiB or 3072M (a bare number means GiB), or a share such as 90%"};
const value_kind value_small_size = {parse_small_size, sizeof(uint32_t),
                                     "a size under 4G such as 512K (a bare number means GiB)"};
const value_kind value_seconds = {parse_seconds, sizeof(uint32_t),
                                  "a time above zero, such as 30, 0.5s, 250ms or 5m"};
