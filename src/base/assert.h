/* Invariants. They are checked in release builds too, so no byte from a client or a file may
 * reach one: bad input is an error (base/error.h). */
#ifndef BASE_ASSERT_H
#define BASE_ASSERT_H

#define ASSERT(condition)                                                                          \
    (__builtin_expect(!!(condition), 1) ? (void)0 : assert_fail(#condition, __FILE__, __LINE__))

__attribute__((noreturn)) void assert_fail(const char *condition, const char *file, int line);

#endif
