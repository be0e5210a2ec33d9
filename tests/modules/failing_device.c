/* Stands in for a GPU's module: the CPU back end, until a step reaches one position and fails. */
#include "backend/cpu/cpu.h"

enum {
    FAILING_POSITION = 50
};

__attribute__((visibility("default"))) backend_api plim_backend;

static bool run(void *self, const step *work, plim_error *error) {
    for (uint32_t row = 0; row < work->row_count; row++) {
        if (work->positions[row] == FAILING_POSITION) {
            return error_set(error, PLIM_ERROR_DEVICE, "the card fell off the bus");
        }
    }
    return cpu_backend.run(self, work, error);
}

__attribute__((constructor)) static void fill_table(void) {
    plim_backend = cpu_backend;
    plim_backend.run = run;
}
