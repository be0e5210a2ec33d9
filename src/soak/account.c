#include "soak/account.h"

#include "base/math.h"

static uint64_t count_at(yyjson_val *object, const char *key) {
    return yyjson_get_uint(json_get(object, key));
}

static uint32_t limit_at(yyjson_val *object, const char *key) {
    return (uint32_t)MIN(count_at(object, key), INT32_MAX);
}

static bool take(void *user, yyjson_val *root) {
    account *self = user;
    *self = (account){
        .limits = {limit_at(root, "context"), limit_at(root, "max_requests"),
                   limit_at(root, "max_queue"), limit_at(root, "max_body_bytes")},
        .host_planned_bytes = count_at(root, "host_bytes"),
        .open_requests = count_at(root, "running") + count_at(root, "queued"),
        .held_tokens = count_at(root, "kv_tokens_held"),
        .steps = count_at(root, "steps"),
        .pauses = count_at(root, "pauses"),
        .cancels = count_at(root, "cancels"),
        .has_several_models = json_get(root, "models") != NULL,
        .uses_only_the_cpu = yyjson_is_false(json_get(root, "uses_driver")),
    };
    size_t index;
    size_t count;
    yyjson_val *device;
    yyjson_arr_foreach (json_get(root, "devices"), index, count, device) {
        if (index > 0) { /* the first is the host */
            self->gpu_planned_bytes += count_at(device, "planned_bytes");
            self->gpu_measured_bytes += count_at(device, "measured_bytes");
        }
    }
    return true;
}

bool account_ask(account *self, requester *connection, uint32_t timeout_ms, call_result *result) {
    account given = {0};
    call memory = {"GET", "/memory", .timeout_ms = timeout_ms, .take = take, .user = &given};
    *result = requester_call(connection, &memory);
    bool is_ours = given.host_planned_bytes != 0 && given.limits.max_requests != 0;
    if (is_ours) {
        *self = given;
    }
    return is_ours;
}
