/* The CPU back end. Its variants name a set of kernels; without one it picks the fastest. */
#ifndef BACKEND_CPU_CPU_H
#define BACKEND_CPU_CPU_H

#include "backend/backend.h"

extern const backend_api cpu_backend;

#endif
