/* The operations that take one row at a time, and two kernels that sweep whole buffers. */

/* Groups: [row][run]. Also gathers the head's rows, and puts a matrix's input in column order. */
KERNEL norm_rows(global const float *input, global float *output, global const float *vectors,
                 global const uint *feed, norm_arguments a) {
    local float4 room[REDUCTION_ROOM];
    size_t row = get_group_id(1);
    size_t source =
        a.outputs == ABSENT ? row : ((global const feed_output *)(feed + a.outputs))[row].row;
    input += a.input + source * a.width + get_group_id(2) * a.run_width;
    output += a.output + row * a.width + get_group_id(2) * a.run_width;
    moments found = group_moments(a.norm, input, a.run_width, room);
    barrier(CLK_GLOBAL_MEM_FENCE); /* the output may be the input */
    float scale = a.scale == ABSENT ? 1 : vectors[a.scale];
    for (uint i = lane(); i < a.run_width; i += GROUP) {
        uint column = a.order == ABSENT ? i : (uint)vectors[a.order + i];
        float value = normed(a.norm, found, vectors, input[column], column);
        output[i] = scale * (a.adds ? output[i] + value : value);
    }
}

/* Groups: [row]. */
KERNEL find_angles(global float *rows, global const float *vectors, global const uint *feed,
                   angles_arguments a) {
    global float *output = rows + a.output + get_group_id(1) * 2 * a.count;
    float position = row_of(feed, get_group_id(1)).position;
    for (uint i = lane(); i < a.count; i += GROUP) {
        float angle = position * vectors[a.frequencies + i];
        output[i] = a.scale * cos(angle);
        output[a.count + i] = a.scale * sin(angle);
    }
}

/* Groups: [row][GROUP columns]. */
KERNEL gate_rows(global float *rows, gate_arguments a) {
    size_t row = get_group_id(1);
    uint column = get_group_id(2) * GROUP + lane();
    if (column < a.width) {
        float gate = rows[a.input + row * a.input_width + (a.input_width == 1 ? 0 : column)];
        float value = activate(a.nonlinearity, gate) * rows[a.other + row * a.other_width + column];
        global float *output = rows + a.output + row * a.width + column;
        *output = a.adds ? *output + value : value;
    }
}

/* Groups: [GROUP columns]. */
KERNEL pool_rows(global const float *normed_rows, global float *sums, pool_arguments a) {
    uint column = get_group_id(1) * GROUP + lane();
    if (column < a.width) {
        sums += (size_t)a.slot * a.width + column;
        float sum = a.continues ? *sums : 0;
        for (size_t row = a.first_row; row < a.first_row + a.row_count; row++) {
            sum += normed_rows[row * a.width + column];
        }
        *sums = sum;
    }
}

/* Groups: [any][any], each for READING_DEPTH * GROUP loads. Measures the memory's speed. */
KERNEL read_memory(global const uint4 *memory, global uint *sink, ulong count) {
    size_t group = get_group_id(2) * get_num_groups(1) + get_group_id(1);
    size_t first = group * READING_DEPTH * GROUP + lane();
    uint4 seen = 0;
#pragma unroll
    for (uint i = 0; i < READING_DEPTH; i++) {
        seen ^= memory[min((ulong)first + i * GROUP, count - 1)];
    }
    if ((seen.x ^ seen.y ^ seen.z ^ seen.w) == 1) { /* so that the loads have a use */
        *sink = 1;
    }
}

/* Groups: any number. */
KERNEL clear_memory(global uint *memory, ulong count) {
    size_t stride = get_num_groups(1) * GROUP;
    for (size_t i = get_group_id(1) * GROUP + lane(); i < count; i += stride) {
        memory[i] = 0;
    }
}
