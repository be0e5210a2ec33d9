/* The time of day, in UTC. The C library's calendar reads time-zone files and allocates. */
#ifndef HTTP_DATE_H
#define HTTP_DATE_H

#include "base/writer.h"

/* Since 1970. */
uint64_t date_now_ms(void);

/* Sun, 06 Nov 1994 08:49:37 GMT */
void date_put_http(writer *out, uint64_t time_ms);

/* 1994-11-06T08:49:37.000Z */
void date_put_iso(writer *out, uint64_t time_ms);

#endif
