/* A memory plan, for people to read. */
#ifndef CLI_REPORT_H
#define CLI_REPORT_H

#include "api/server.h"

/* Every region with bars, and the capacity, on standard output. */
void report_print_table(const server_report *report);

/* A few lines on standard error. */
void report_print_summary(const server_report *report);

#endif
