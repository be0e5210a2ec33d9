/* NVIDIA's driver and its management library, loaded on demand: finding a card and its free memory
 * without a context, and a context of our own. */
#ifndef BACKEND_CUDA_DRIVER_H
#define BACKEND_CUDA_DRIVER_H

#include <cuda.h>
#include <cuda_runtime_api.h>

#include "base/error.h"

typedef struct nvml_memory nvml_memory;
typedef struct nvml_process nvml_process;

typedef struct driver {
    void *cuda_library;
    CUresult (*init)(unsigned flags);
    CUresult (*get_version)(int *version);
    CUresult (*describe_error)(CUresult result, const char **text);
    CUresult (*count_cards)(int *count);
    CUresult (*get_card)(CUdevice *card, int ordinal);
    CUresult (*get_name)(char *name, int capacity, CUdevice card);
    CUresult (*get_bus_id)(char *bus_id, int capacity, CUdevice card);
    CUresult (*get_attribute)(int *value, CUdevice_attribute attribute, CUdevice card);
    CUresult (*create_context)(CUcontext *context, unsigned flags, CUdevice card);
    CUresult (*destroy_context)(CUcontext context);
    CUresult (*push_context)(CUcontext context);
    CUresult (*pop_context)(CUcontext *context);

    void *nvml_library;
    int (*nvml_init)(void);
    int (*nvml_shut_down)(void);
    int (*nvml_get_card)(const char *bus_id, void **card);
    int (*nvml_get_memory)(void *card, nvml_memory *memory);
    int (*nvml_get_processes)(void *card, unsigned *count, nvml_process *processes);
    bool has_nvml;
    void *nvml_card;

    CUdevice card;
    char name[96];
    uint32_t capability; /* 90 for 9.0 */
    uint32_t multiprocessors;
    uint32_t resident_threads; /* on the whole card */
    uint32_t block_shared_bytes;
    uint64_t total_bytes;
    uint64_t free_bytes;

    CUcontext context;
    uint64_t process_bytes_before; /* the context was made */
    uint64_t free_bytes_before;
} driver;

/* A function to look up, and the pointer that receives it. */
typedef struct library_symbol {
    const char *name;
    void *pointer;
} library_symbol;

/* Loads a library by the system's search path. NULL if it, or one of the symbols, is missing. */
void *library_open(const char *name, int flags, const library_symbol *symbols, size_t count,
                   plim_error *error);

bool driver_find_card(driver *self, int ordinal, plim_error *error);

/* The context is current on a thread only between driver_enter and driver_leave. CUDA's runtime
 * must not be called outside them, or it would turn to the primary context. */
bool driver_create_context(driver *self, plim_error *error);
bool driver_enter(const driver *self, plim_error *error);
void driver_leave(const driver *self);

/* What this process has taken on the card since just before the context was made. Where the driver
 * does not name our process, as in some containers, it is what all processes have taken. */
uint64_t driver_measure(const driver *self);

void driver_close(driver *self);

/* Turns the runtime's result into an error that says what we were `doing`. */
bool cuda_check(cudaError_t result, const char *doing, plim_error *error);

#endif
