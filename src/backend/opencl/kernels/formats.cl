/* Decodes RUN_COLUMNS of a matrix's row, in the one encoding that this program is built for.
 * matrix.c draws the rows and chooses the options. */

/* These two are from grids_between.cl. */
#undef const
#undef half

/* value = scale * level - offset */
typedef struct run {
    float16 levels;
    float scale;
    float offset;
} run;

INLINE global const uchar *matrix_row(global const uchar *weights, matrix_shape shape, size_t row) {
    return weights + shape.start_bytes + row * shape.row_bytes;
}

INLINE uint run_count(matrix_shape shape) {
    return (shape.columns + RUN_COLUMNS - 1) / RUN_COLUMNS;
}

/* A run's fields in a plane that has `bits` for each column, lowest first. */
INLINE uint16 load_plane(global const uchar *plane, uint index, uint bits) {
    uint16 words;
    if (bits == 8) {
        uint4 all = ((global const uint4 *)plane)[index];
        words = (uint16)(all.xxxx, all.yyyy, all.zzzz, all.wwww);
    } else if (bits == 4) {
        uint2 all = ((global const uint2 *)plane)[index];
        words = (uint16)(all.xxxx, all.xxxx, all.yyyy, all.yyyy);
    } else {
        words = bits == 2 ? ((global const uint *)plane)[index]
                          : (uint)((global const ushort *)plane)[index];
    }
    uint16 columns = (uint16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    return words >> (columns * bits % 32) & ((1U << bits) - 1);
}

/* codes - middle. A GPU converts integers several times more slowly than it adds, so they are put
 * into the mantissa of 2^23 instead. */
INLINE float16 centre_codes(uint16 codes, uint middle) {
    return as_float16(codes | 0x4B000000U) - (0x1p23F + middle);
}

#if defined(IS_F32)

INLINE run load_run(global const uchar *row, matrix_shape shape, uint index) {
    global const float4 *values = (global const float4 *)row + index * 4;
    return (run){(float16)(values[0], values[1], values[2], values[3]), 1, 0};
}

#elif defined(IS_F16)

INLINE run load_run(global const uchar *row, matrix_shape shape, uint index) {
    row += index * 32;
    return (run){(float16)(load_halves(row), load_halves(row + 16)), 1, 0};
}

#elif defined(IS_BF16)

INLINE run load_run(global const uchar *row, matrix_shape shape, uint index) {
    global const uint4 *words = (global const uint4 *)row + index * 2;
    uint8 pairs = (uint8)(words[0], words[1]);
    uint16 bits;
    bits.even = pairs << 16;
    bits.odd = pairs & 0xFFFF0000U;
    return (run){as_float16(bits), 1, 0};
}

#elif defined(IS_FP8)

INLINE run load_run(global const uchar *row, matrix_shape shape, uint index) {
    uint16 codes = load_plane(row, index, 8);
    uint16 low = codes & 127;
    float16 normal = as_float16((low << 20) + ((127 - 7) << 23));
    float16 magnitudes = select(normal, centre_codes(low, 0) * 0x1p-9F, low < 8);
    return (run){as_float16(as_uint16(magnitudes) | (codes & 128) << 24),
                 *(global const float *)(row + shape.blocks_bytes), 0};
}

#elif defined(GRID_ENCODING)

INLINE run load_run(global const uchar *row, matrix_shape shape, uint index) {
    uint runs = GRID_BLOCK_RUNS / 2;
    global const uchar *block = row + index / runs * GRID_BLOCK_BYTES;
    grid_run low = grid_block_run(GRID_ENCODING, block, index % runs * 2);
    grid_run high = grid_block_run(GRID_ENCODING, block, index % runs * 2 + 1);
    uint4 codes = (uint4)(low.codes[0], low.codes[1], high.codes[0], high.codes[1]);
    ushort2 scale = grid_block_scale_f16(GRID_ENCODING, block);
    return (run){convert_float16(as_char16(codes)),
                 vload_half(0, (const half *)&scale) / 8 * low.factor, 0};
}

#else /* one of the layouts of format/codes.h */

/* The book is two numbers of eight bytes, and its levels are raised by MIDDLE. */
INLINE uint16 look_up(uint16 codes) {
    uint16 low = select((uint16)(uint)BOOK_LOW, (uint16)(uint)(BOOK_LOW >> 32), (codes & 4) != 0);
    uint16 high =
        select((uint16)(uint)BOOK_HIGH, (uint16)(uint)(BOOK_HIGH >> 32), (codes & 4) != 0);
    return select(low, high, codes >= 8) >> (codes & 3) * 8 & 255;
}

INLINE run load_run(global const uchar *row, matrix_shape shape, uint index) {
    uint16 codes = load_plane(row, index, LOW_BITS);
    if (HIGH_BITS > 0) {
        codes |= load_plane(row + shape.high_bytes, index, HIGH_BITS) << LOW_BITS;
    }
    run found = {centre_codes(HAS_CODEBOOK ? look_up(codes) : codes, MIDDLE), 0, 0};

    uint block = index / 2;
    global const ushort *field = (global const ushort *)(row + shape.blocks_bytes) + block;
    global const half *extras = (global const half *)(row + shape.extras_bytes);
    if (HAS_BLOCK_SCALES) {
        found.scale = HAS_BF16_SCALES ? as_float((uint)*field << 16)
                                      : vload_half(0, (global const half *)field);
        if (HAS_OFFSETS) {
            found.offset = HAS_ZEROS ? found.scale * ((global const char *)extras)[block]
                                     : vload_half(block, extras);
        }
        return found;
    }
    int2 factors = convert_int2(as_char2(*field));
    if (HAS_HALF_BLOCKS) {
        int own = index % 2 == 0 ? factors.x : factors.y;
        factors = HAS_OFFSETS ? (int2)(own & 15, own >> 4 & 15) : (int2)own;
    }
    uint pair = index / (CODE_ROW_COLUMNS / RUN_COLUMNS) * 2;
    found.scale = vload_half(pair, extras) * factors.x;
    found.offset = HAS_OFFSETS ? vload_half(pair + 1, extras) * factors.y : 0;
    return found;
}

#endif

INLINE float16 load_values(global const uchar *row, matrix_shape shape, uint index) {
    run found = load_run(row, shape, index);
    return found.scale * found.levels - found.offset;
}
