/* Memory traffic outside of steps: copies to and from the host, and the reading that is timed. */
#include "backend/opencl/device.h"

enum {
    /* Keeps each dimension of the launch short: see opencl_queue. */
    READING_LINE_GROUPS = 32768
};

cl_int opencl_copy(opencl_device *self, opencl_place place, void *host, uint64_t bytes,
                   bool is_outward) {
    const opencl_driver *driver = &self->driver;
    pthread_mutex_lock(&self->copy_lock);
    cl_int result = is_outward ? driver->calls.read(driver->queue, place.buffer, CL_TRUE,
                                                    place.offset, bytes, host, 0, NULL, NULL)
                               : driver->calls.write(driver->queue, place.buffer, CL_TRUE,
                                                     place.offset, bytes, host, 0, NULL, NULL);
    pthread_mutex_unlock(&self->copy_lock);
    return result;
}

/* Pages have the same order on both sides, so neighbours go together. */
bool opencl_copy_pages(void *device, const backend_pages *copy, plim_error *error) {
    uint64_t page_bytes = cache_page_bytes(copy->cache);
    cl_int result = CL_SUCCESS;
    for (uint32_t i = 0, count = 0; i < copy->count && result == CL_SUCCESS; i += count) {
        count = 1;
        while (i + count < copy->count && copy->pages[i + count] == copy->pages[i] + count) {
            count++;
        }
        opencl_place place = opencl_locate(device, copy->cache->address);
        place.offset += copy->pages[i] * page_bytes;
        result = opencl_copy(device, place, (char *)copy->host + i * page_bytes, count * page_bytes,
                             copy->is_outward);
    }
    return opencl_check(result, "copying pages", error);
}

bool opencl_copy_bytes(void *device, const backend_bytes *copy, plim_error *error) {
    opencl_place place = opencl_locate(device, copy->where);
    return opencl_check(opencl_copy(device, place, copy->host, copy->bytes, copy->is_outward),
                        "copying a sequence's state", error);
}

bool opencl_read_memory(void *device, uint64_t *bytes, plim_error *error) {
    opencl_device *self = device;
    opencl_pass pass = {.device = self};
    *bytes = 0;
    for (int index = SLAB_WEIGHTS; index < SLAB_ACTIVATIONS; index++) {
        const opencl_region *region = &self->regions[index];
        for (uint32_t i = 0; region->bytes > 0 && i < region->buffer_count; i++) {
            cl_ulong count = opencl_buffer_bytes(region, i) / sizeof(cl_uint4);
            uint64_t groups = divide_up(count, (uint64_t)READING_DEPTH * self->tuning.group);
            uint64_t lines = divide_up(groups, READING_LINE_GROUPS);
            OPENCL_QUEUE(&pass, self->kernels[KERNEL_READ_MEMORY], divide_up(groups, lines), lines,
                         count, region->buffers[i], opencl_buffer(self, REGION_SCRATCH));
        }
        *bytes += region->bytes;
    }
    return opencl_finish(&pass, "reading its memory", error);
}
