/* The CPU's side of backend/streaming.h. An operation that streams goes through its usual stages,
 * with two changes: its rows are converted for the card, and a batch's products are taken from what
 * the card wrote. */
#ifndef BACKEND_CPU_STREAMING_H
#define BACKEND_CPU_STREAMING_H

#include "backend/cpu/batch.h"

/* A matrix, and where its products lie in the row that each input has. */
typedef struct streamed_part {
    packed_matrix matrix;
    uint32_t rows; /* of one expert, or of all of a plain matrix */
    uint32_t first_product;
    uint32_t product_stride;
} streamed_part;

void cpu_plan_streaming(cpu_device *self, const step_limits *limits, plan *regions);

/* crossover.c: streams once and, if asked to, measures from how many rows that is faster. */
bool cpu_warm_streaming(void *state, plim_error *error);

bool cpu_can_stream(const cpu_device *self, const operation *op);
bool cpu_streams(const cpu_pass *pass, const operation *op);

/* False once the card has failed. */
bool cpu_check_streaming(const cpu_device *self, plim_error *error);

/* Lays the products of matrices that share their input side by side. */
void cpu_lay_out_products(const cpu_device *self, const matmul_part *parts, uint32_t part_count,
                          uint32_t experts, streamed_part *laid_out);

/* Makes `values` the input at each of these places. */
void cpu_stream_row(const cpu_device *self, const float *values, uint32_t width,
                    const uint32_t *places, uint32_t place_count);

/* Every worker calls these, in this order, and worker 0 drives the card. The last has a barrier. */
void cpu_send_inputs(const cpu_pass *pass, uint32_t width, uint32_t place_count);
void cpu_stream_part(const cpu_pass *pass, const streamed_part *part, uint32_t expert,
                     index_range places);
void cpu_await_products(const cpu_pass *pass);

/* In place of cpu_multiply_batch. The batch's rows count from `first_place`. */
void cpu_take_products(const cpu_device *self, const streamed_part *part, uint32_t first_place,
                       tile_batch at, float *products);

#endif
