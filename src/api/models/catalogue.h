/* Several models in one budget, as the command line sees it. Every model is planned before the
 * server starts, and is later loaded with exactly that plan, so what fits is known beforehand.
 *
 *     catalogue_add_devices, catalogue_record    for each model
 *     server_describe_catalogue                  `plan` prints this and stops
 *     server_run_catalogue
 */
#ifndef API_MODELS_CATALOGUE_H
#define API_MODELS_CATALOGUE_H

#include "api/server.h"

enum {
    CATALOGUE_NAME_BYTES_MAX = 200,
    CATALOGUE_TEXT_BYTES = 12 * 1024,
    CATALOGUE_REPORT_ROUNDS = 2,
};

typedef struct catalogue_model {
    const char *name;
    void *source;            /* for the catalogue's functions */
    uint32_t idle_unload_ms; /* 0 for never */
    plim_error fault;        /* unless PLIM_OK, why it has no plan and cannot be served */

    /* From catalogue_record. */
    server_report plan;                 /* what a load takes and an unload gives back */
    uint32_t devices[PLAN_DEVICES_MAX]; /* the catalogue's number for each of the plan's */
    uint64_t bytes[SERVER_DEVICES_MAX]; /* the plan's totals, by those numbers */
    uint64_t program_bytes;             /* the engine's allowance that the process counts once */
    uint64_t driver_bytes;              /* the most that a driver keeps after an unload */
    char text[CATALOGUE_TEXT_BYTES];    /* the plan's strings */
} catalogue_model;

typedef struct catalogue {
    catalogue_model *models;
    uint32_t count;
    bool takes_any_name;   /* the one model answers to whatever it is called */
    uint64_t memory_bytes; /* that the caller keeps for all this */

    /* These run on the server's loading thread, one at a time. `check` must be quick, and `load`
     * gives a started engine or NULL. */
    bool (*check)(const catalogue_model *model, plim_error *error);
    plim_engine *(*load)(const catalogue_model *model, const plim_start_options *starting,
                         plim_error *error);
    void (*unload)(const catalogue_model *model, plim_engine *engine);

    /* From catalogue_add_devices: the process's devices with their budgets, the host first. */
    plim_device devices[SERVER_DEVICES_MAX];
    uint32_t device_count;
    char text[SERVER_DEVICES_MAX][CATALOGUE_TEXT_BYTES / 4];
} catalogue;

static inline bool catalogue_can_serve(const catalogue_model *model) {
    return model->fault.status == PLIM_OK;
}

/* The first model that can be served, which requests get unless they name one. Or NULL. */
const catalogue_model *catalogue_default(const catalogue *self);

/* Takes the budget of each device that is new from an engine that was planned to have it all. */
bool catalogue_add_devices(catalogue *self, plim_engine *engine, plim_error *error);

/* Keeps a planned engine's plan as the model's, beyond the engine's life. */
void catalogue_record(const catalogue *self, catalogue_model *model, plim_engine *engine);

/* The plan of the process with no model loaded. It needs a default model. */
void server_describe_catalogue(const server_settings *settings, const catalogue *models,
                               server_report *process);

/* What that plan leaves of each budget for the models. */
void catalogue_room(const server_report *process, uint64_t bytes[SERVER_DEVICES_MAX]);

/* As server_run, but loads models as requests name them, and unloads all before it returns. */
bool server_run_catalogue(const server_settings *settings, server_listener *listener,
                          const catalogue *models, plim_error *error);

/* ---- Reports ---- */

typedef struct model_set {
    uint64_t bits[SERVER_MODELS_MAX / 64];
} model_set;

static inline void model_set_add(model_set *self, uint32_t model) {
    self->bits[model / 64] |= (uint64_t)1 << model % 64;
}

static inline bool model_set_has(const model_set *self, uint32_t model) {
    return (self->bits[model / 64] >> model % 64 & 1) != 0;
}

/* The models that are in memory if each is loaded in its order, wherever there is room. */
model_set catalogue_first_together(const catalogue *self, const server_report *process);

/* Adds those models to the process's totals. */
void catalogue_add_totals(const catalogue *self, const model_set *loaded, server_report *process);

/* One model of a running server. */
typedef struct model_status {
    const char *state;
    bool is_loaded;
    plim_stats stats; /* counters go on across loads */
    uint64_t loads;
    uint64_t failed_loads;
} model_status;

typedef struct catalogue_report {
    const catalogue *catalogue;
    const model_set *loaded;
    const server_report *process; /* with their totals */
    /* NULL for a plan that is not being served. */
    const plim_stats *stats;
    const model_status *status; /* of the piece's model */
} catalogue_report;

/* The report is one JSON object, in rounds that have a piece for each model. Each piece fits
 * SERVER_REPORT_JSON_BYTES. */
void catalogue_write_piece(const catalogue_report *report, uint32_t round, uint32_t model,
                           writer *out);

#endif
