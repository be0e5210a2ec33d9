/* A plan for each of several models. Each is first planned as if it were alone, which gives the
 * budgets and the most that it wants, and then with a short context, which gives the least that it
 * needs. shares.h says how much of the difference it gets. */

#include "api/models/shares.h"
#include "base/math.h"
#include "cli/lineup.h"
#include "cli/model.h"
#include "cli/terminal.h"
#include "os/foreign.h"

static plim_engine *open_model(const catalogue_model *model, plim_error *error) {
    const lineup_entry *entry = model->source;
    return model_open(&entry->settings, HUB_NEED_WEIGHTS, error);
}

/* The layers stay where the model's first plan put them, whatever its share of the budgets. */
static void keep_layers(const server_report *first, plim_plan_options *planning) {
    uint32_t names = 1;
    for (const char *each = planning->device; *each != '\0'; each++) {
        names += *each == ',';
    }
    const plim_device *host = &first->devices[PLAN_HOST];
    uint32_t gpu_layers = first->model.layers - host->layers;
    planning->gpu_layers = gpu_layers > 0 ? gpu_layers : planning->gpu_layers;
    planning->cpu_expert_layers = host->expert_layers;
    for (uint32_t i = 0; PLAN_ACCELERATOR + names == first->device_count && i < names; i++) {
        planning->tensor_split[i] = (float)first->devices[PLAN_ACCELERATOR + i].layers;
    }
}

/* The device that "auto" chose at first is the one that the model keeps. */
static plim_plan_options options_for(const catalogue_model *model, const plim_limits *limits,
                                     const uint64_t bytes[SERVER_DEVICES_MAX]) {
    const lineup_entry *entry = model->source;
    plim_plan_options planning = entry->settings.plan;
    bool has_gpu = model->plan.device_count > PLAN_ACCELERATOR;
    if (planning.device == NULL || strcmp(planning.device, "auto") == 0) {
        planning.device = has_gpu ? "cuda" : "cpu";
        planning.shards = model->plan.device_count > PLAN_ACCELERATOR + 1 ? planning.shards : 0;
    }
    planning.limits = limits;
    planning.host_budget_bytes = bytes[PLAN_HOST] + model->program_bytes;
    for (uint32_t i = PLAN_ACCELERATOR; i < model->plan.device_count; i++) {
        /* A budget of 0 would mean the whole card. */
        planning.gpu_budgets_bytes[i - PLAN_ACCELERATOR] = MAX(bytes[model->devices[i]], 1);
    }
    if (has_gpu && planning.shards <= 1 && strstr(planning.device, "cpu") == NULL) {
        keep_layers(&model->plan, &planning);
    }
    return planning;
}

/* Its present limits, in the form that plim_plan takes. */
static plim_limits fixed_limits(const catalogue_model *model) {
    plim_limits limits = model->plan.limits;
    limits.max_queue = limits.max_queue == 0 ? PLIM_QUEUE_NONE : limits.max_queue;
    return limits;
}

/* The same, but with the context and the cache as the user gave them. */
static plim_limits open_limits(const catalogue_model *model) {
    const lineup_entry *entry = model->source;
    plim_limits limits = fixed_limits(model);
    limits.context = entry->settings.limits.context;
    limits.kv_tokens = entry->settings.limits.kv_tokens;
    return limits;
}

/* ---- Alone, and at the least ---- */

static bool measure_least(const catalogue_model *model, plim_engine *engine, share *needs,
                          plim_error *error) {
    plim_limits limits = open_limits(model);
    if (limits.context == 0) {
        limits.context = MIN(model->plan.limits.context, PLAN_CONTEXT_USEFUL);
    }
    if (limits.kv_tokens == 0) {
        limits.kv_tokens = limits.context;
    }
    plim_plan_options planning = options_for(model, &limits, model->bytes);
    if (plim_plan(engine, &planning, error) != PLIM_OK) {
        return false;
    }
    plim_device device = PLIM_INIT(plim_device);
    for (uint32_t i = 0; plim_get_device(engine, i, &device); i++) {
        needs->least_bytes[model->devices[i]] += device.owned_bytes + device.runtime_bytes;
    }
    needs->least_bytes[PLAN_HOST] -= model->program_bytes;
    return true;
}

static bool survey(catalogue *models, catalogue_model *model, share *needs, plim_error *error) {
    lineup_entry *entry = model->source;
    server_report unused;
    plim_engine *engine = open_model(model, error);
    bool succeeded = engine != NULL &&
                     model_plan_server(engine, &entry->settings, &unused, error) &&
                     catalogue_add_devices(models, engine, error);
    if (succeeded) {
        catalogue_record(models, model, engine);
        *needs =
            (share){.model = (uint32_t)(model - models->models), .is_listed = entry->is_listed};
        succeeded = measure_least(model, engine, needs, error);
    }
    plim_close(engine);
    return succeeded;
}

/* ---- Within a share ---- */

/* The server's regions were sized for the limits that each model has alone. */
static uint64_t forbid_growth(void *alone, const plim_limits *limits) {
    const plim_limits *most = alone;
    return limits->context > most->context || limits->max_requests > most->max_requests ? UINT64_MAX
                                                                                        : 0;
}

static bool shrink(const catalogue *models, catalogue_model *model, const share *needs,
                   uint64_t allowed[SERVER_DEVICES_MAX], plim_error *error) {
    bool fits_as_it_is = true;
    bool has_least = true;
    for (uint32_t device = 0; device < SERVER_DEVICES_MAX; device++) {
        fits_as_it_is = fits_as_it_is && model->bytes[device] <= allowed[device];
        has_least = has_least && needs->least_bytes[device] <= allowed[device];
        allowed[device] = MIN(allowed[device], model->bytes[device]);
    }
    if (fits_as_it_is) {
        return true;
    }
    const lineup_entry *entry = model->source;
    plim_limits limits = has_least ? open_limits(model) : entry->settings.limits;
    plim_plan_options planning = options_for(model, &limits, allowed);
    planning.reserve = forbid_growth;
    planning.user = &model->plan.limits;
    plim_engine *engine = open_model(model, error);
    bool succeeded = engine != NULL && plim_plan(engine, &planning, error) == PLIM_OK;
    if (succeeded) {
        catalogue_record(models, model, engine);
    }
    plim_close(engine);
    return succeeded || error_wrap(error, "in what the server leaves of the budget");
}

static bool describe(lineup *self, plim_error *error) {
    const catalogue *models = &self->catalogue;
    if (catalogue_default(models) == NULL) {
        *error = models->models[0].fault;
        return models->count > 1 &&
               error_wrap(error, "no model can be served; %s", models->models[0].name);
    }
    server_describe_catalogue(&self->common->server, models, &self->process);
    return true;
}

bool fitting_plan_all(lineup *self, plim_error *error) {
    catalogue *models = &self->catalogue;
    share items[SERVER_MODELS_MAX];
    shares division = {.items = items};
    for (catalogue_model *model = models->models; model < models->models + models->count; model++) {
        if (!catalogue_can_serve(model)) {
            continue;
        }
        if (survey(models, model, &items[division.count], error)) {
            division.count++;
        } else {
            model->fault = *error;
        }
    }
    if (catalogue_default(models) != NULL && describe(self, error)) {
        catalogue_room(&self->process, division.bytes);
    }
    shares_arrange(&division);
    for (uint32_t i = 0; i < division.count; i++) {
        catalogue_model *model = &models->models[items[i].model];
        uint64_t allowed[SERVER_DEVICES_MAX];
        shares_allow(&division, i, allowed);
        if (shrink(models, model, &items[i], allowed, error)) {
            memcpy(items[i].taken_bytes, model->bytes, sizeof model->bytes);
        } else {
            model->fault = *error;
        }
    }
    os_foreign_trim();
    for (uint32_t i = 0; i < models->count && models->count > 1; i++) {
        const catalogue_model *model = &models->models[i];
        if (!catalogue_can_serve(model)) {
            terminal_line(stderr, "warning: %s cannot be served: %s", model->name,
                          model->fault.message);
        }
    }
    return describe(self, error);
}

/* ---- At a load ---- */

static void explain_shortage(plim_error *error) {
    /* The rest of the planner's message is advice for the command line. */
    char *advice = strstr(error->message, " over. ");
    if (advice != NULL) {
        advice[strlen(" over")] = '\0';
    }
    error_add_context(error, "another program has taken memory that was free at the start");
}

plim_engine *fitting_repeat(const catalogue_model *model, plim_error *error) {
    plim_limits limits = fixed_limits(model);
    /* A budget never exceeds what is free, so this fails before any memory is taken. */
    plim_plan_options planning = options_for(model, &limits, model->bytes);
    plim_engine *engine = open_model(model, error);
    if (engine == NULL || plim_plan(engine, &planning, error) == PLIM_OK) {
        return engine;
    }
    if (error->status == PLIM_ERROR_MEMORY) {
        explain_shortage(error);
    }
    plim_close(engine);
    return NULL;
}
