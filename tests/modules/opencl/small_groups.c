/* A layer for OpenCL's loader, which OPENCL_LAYERS names. It plays a driver whose kernels, once
 * compiled, allow smaller work-groups than its device does. */
#define CL_TARGET_OPENCL_VERSION 120

#pragma GCC visibility push(default)
#include <CL/cl_layer.h>
#pragma GCC visibility pop

#include <string.h>

static cl_int refuse_launch(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions,
                            const size_t *offset, const size_t *grid, const size_t *group,
                            cl_uint wait_count, const cl_event *waits, cl_event *event) {
    (void)queue, (void)kernel, (void)dimensions, (void)offset, (void)grid, (void)group;
    (void)wait_count, (void)waits, (void)event;
    return CL_INVALID_WORK_GROUP_SIZE;
}

cl_int clGetLayerInfo(cl_layer_info param_name, size_t param_value_size, void *param_value,
                      size_t *param_value_size_ret) {
    const cl_layer_api_version version = CL_LAYER_API_VERSION_100;
    if (param_name != CL_LAYER_API_VERSION || param_value_size < sizeof version) {
        return CL_INVALID_VALUE;
    }
    memcpy(param_value, &version, sizeof version);
    if (param_value_size_ret != NULL) {
        *param_value_size_ret = sizeof version;
    }
    return CL_SUCCESS;
}

cl_int clInitLayer(cl_uint num_entries, const cl_icd_dispatch *target_dispatch,
                   cl_uint *num_entries_ret, const cl_icd_dispatch **layer_dispatch_ret) {
    /* The loader passes on the calls that are left null. */
    static const cl_icd_dispatch calls = {.clEnqueueNDRangeKernel = refuse_launch};
    (void)num_entries, (void)target_dispatch;
    *num_entries_ret = sizeof calls / sizeof(void *);
    *layer_dispatch_ret = &calls;
    return CL_SUCCESS;
}
