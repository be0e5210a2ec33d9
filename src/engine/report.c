/* What callers may read of the model, the plan and the counters. */
#include "base/sized.h"
#include "engine/engine.h"
#include "os/memory.h"

void plim_get_model_info(const plim_engine *engine, plim_model_info *info) {
    const model *described = &engine->model;
    const reply_format *reply = &engine->reply_format;
    bool has_weights = engine->stage != STAGE_TEXT_ONLY;
    plim_model_info found = {
        .size = sizeof found,
        .family = has_weights ? described->family_name : "",
        .encoding = has_weights ? encoding_describe(model_main_encoding(described))->name : "",
        .parameters = model_parameters(described),
        .layers = described->layer_count,
        .vocabulary = engine->prompter.vocabulary,
        .trained_context = described->context,
        .has_chat_template = engine->prompter.template != NULL,
        .step_weight_bytes = model_step_weight_bytes(described),
        .kv_token_bytes = model_kv_token_bytes(described),
        .embedding_width = has_weights ? described->program.pooling.input->width : 0,
        .is_embedder = model_is_embedder(described),
        .is_reranker = model_is_reranker(described),
        .can_generate = described->output != NULL,
        .left_out = described->left_out,
        .tool_format = reply->tools != NULL ? reply->tools->name : NULL,
        .reasoning_format = reply->reasoning != NULL ? reply->reasoning->name : NULL,
    };
    sized_copy(info, &found);
}

void plim_get_limits(const plim_engine *engine, plim_limits *limits) {
    plim_limits found = engine->stage >= STAGE_PLANNED ? engine->limits : PLIM_INIT(plim_limits);
    sized_copy(limits, &found);
}

bool plim_get_region(const plim_engine *engine, uint32_t index, plim_region *region) {
    if (engine->stage < STAGE_PLANNED || index >= engine->plan.count) {
        return false;
    }
    const plan_region *entry = &engine->plan.regions[index];
    plim_region found = {sizeof found, entry->name, entry->device, entry->memory_class,
                         entry->bytes};
    sized_copy(region, &found);
    return true;
}

bool plim_get_device(plim_engine *engine, uint32_t index, plim_device *device) {
    const backend *compute = &engine->backend;
    if (engine->stage < STAGE_PLANNED || index >= backend_device_count(compute)) {
        return false;
    }
    const backend_device *own = backend_device_at(compute, index);
    plim_device found = {
        .size = sizeof found,
        .name = own != NULL ? own->name : "host",
        .description = own != NULL ? own->description : "CPU",
        .note = engine->budgets[index].note,
        .total_bytes = engine->budgets[index].total_bytes,
        .budget_bytes = engine->budgets[index].budget.bytes,
        .owned_bytes = plan_class_bytes(&engine->plan, index, PLIM_MEMORY_OWNED),
        .runtime_bytes = plan_class_bytes(&engine->plan, index, PLIM_MEMORY_RUNTIME),
        .layers = backend_layers_on(compute, index, engine->model.layer_count),
        .uses_driver = backend_uses_driver(compute, index),
    };
    if (index == PLAN_HOST) {
        found.measured_bytes = os_resident_bytes();
        found.expert_layers = compute->group != NULL ? compute->group->shares.expert_layers : 0;
    } else if (engine->stage == STAGE_SERVING) {
        found.measured_bytes = backend_measure(compute, index);
    }
    sized_copy(device, &found);
    return true;
}

void plim_get_stats(plim_engine *engine, plim_stats *stats) {
    const sched_counters *counters = &engine->scheduler.counters;
    const page_pool *pages = &engine->scheduler.pages;
    pthread_mutex_lock(&engine->lock);
    uint32_t held_pages = engine->stage == STAGE_SERVING ? pages->count - pages->idle_count : 0;
    plim_stats now = {
        .size = sizeof now,
        .running = counters->running,
        .queued = counters->waiting,
        .kv_tokens_held = held_pages * PAGE_TOKENS,
        .kv_tokens_cached = pages->cached_count * PAGE_TOKENS,
        .steps = counters->steps,
        .pauses = counters->pauses,
        .cancels = engine->cancels,
        .prompt_tokens = counters->prompt_tokens,
        .prompt_tokens_cached = counters->prompt_tokens_cached,
        .generated_tokens = counters->generated_tokens,
        .failed = engine->failure.status != PLIM_OK,
    };
    pthread_mutex_unlock(&engine->lock);
    sized_copy(stats, &now);
}
