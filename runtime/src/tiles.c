#include "tiles.h"
#include "common.h"
#include "simd.h"

static void merge(uint8_t *restrict into, const uint8_t *restrict from, int32_t count) {
    for (int32_t i = 0; i < count; i++) into[i] |= from[i];
}

/* The first marked cell from `at` on, or `size`. Masks are mostly empty, so it looks at eight at a time. */
static inline int32_t next_mark(const uint8_t *mask, int32_t at, int32_t size) {
    for (uint64_t word; at + 8 <= size; at += 8) {
        memcpy(&word, mask + at, sizeof word);
        if (word) return at + __builtin_ctzll(word) / 8;
    }
    while (at < size && !mask[at]) at++;
    return at;
}

edgekit_status edgekit_mark_cells(const int32_t *cells, int32_t count, uint8_t *mask, int32_t size) {
    memset(mask, 0, (size_t)size);
    for (int32_t i = 0; i < count; i++) mask[cells[i]] = 1;
    return EDGEKIT_OK;
}

static void spread_row(const edgekit_axis x, const uint8_t *restrict line, uint8_t *restrict row) {
    if (x.upscale > 1) {
        for (int32_t i = 0; i < x.inputs; i++)
            for (int32_t phase = 0; phase < x.upscale; phase++) row[i * x.upscale + phase] |= line[i];
        return;
    }
    for (int32_t tap = 0; tap < x.kernel; tap++) {
        const int32_t shift = tap * x.dilation - x.pad;
        const int32_t first = MAX(0, (x.stride - 1 - shift) / x.stride);
        const int32_t end = MIN(x.outputs, (x.inputs - shift + x.stride - 1) / x.stride);
        /* Constant strides let the compiler vectorise. */
        if (x.stride == 1)
            for (int32_t o = first; o < end; o++) row[o] |= line[o + shift];
        else if (x.stride == 2)
            for (int32_t o = first; o < end; o++) row[o] |= line[2 * o + shift];
        else
            for (int32_t o = first; o < end; o++) row[o] |= line[x.stride * o + shift];
    }
}

edgekit_status edgekit_spread(const edgekit_reach *reach, const uint8_t *inputs, const uint8_t *also, uint8_t *outputs,
                              uint8_t *line) {
    const edgekit_axis y = reach->y, x = reach->x;
    const size_t size = (size_t)y.outputs * (size_t)x.outputs;
    if (also)
        memcpy(outputs, also, size);
    else
        memset(outputs, 0, size);
    for (int32_t row = 0; row < y.outputs; row++) {
        memset(line, 0, (size_t)x.inputs);
        for (int32_t tap = 0; tap < y.kernel; tap++) {
            int32_t from = row / y.upscale * y.stride + tap * y.dilation - y.pad;
            if (from >= 0 && from < y.inputs) merge(line, inputs + from * x.inputs, x.inputs);
        }
        spread_row(x, line, outputs + row * x.outputs);
    }
    return EDGEKIT_OK;
}

edgekit_status edgekit_demand(const edgekit_reach *reach, const uint8_t *outputs, uint8_t *inputs) {
    const edgekit_axis y = reach->y, x = reach->x;
    const int32_t size = y.outputs * x.outputs;
    memset(inputs, 0, (size_t)y.inputs * (size_t)x.inputs);
    for (int32_t at = next_mark(outputs, 0, size); at < size; at = next_mark(outputs, at + 1, size))
        for (int32_t i = 0, row = at / x.outputs * y.stride - y.pad; i < y.kernel; i++, row += y.dilation)
            for (int32_t j = 0, column = at % x.outputs * x.stride - x.pad; j < x.kernel; j++, column += x.dilation)
                if (row >= 0 && row < y.inputs && column >= 0 && column < x.inputs) inputs[row * x.inputs + column] = 1;
    return EDGEKIT_OK;
}

/* Tiles of one cell, a vector at a time: each marked cell takes the next row. */
static int32_t place_cells(const uint8_t *mask, int32_t first, int32_t end, int32_t first_row, int32_t *cell_rows,
                           int32_t *units, int32_t count) {
    const int32_t before = count;
    for (int32_t at = first; at < end; at += LANES) {
        vint cell = v_iota() + at;
        count += v_compress(units + count, cell, v_load_flags(mask + at) & (cell < end));
    }
    for (int32_t unit = before; unit < count; unit++) cell_rows[units[unit]] = first_row + unit;
    return count;
}

edgekit_status edgekit_place_tiles(const edgekit_tiles *tiles, const uint8_t *mask, const int32_t *row_classes,
                                   const int32_t *restrict column_classes, int32_t *restrict cell_rows, int32_t *units,
                                   int32_t *count, uint8_t *line) {
    const edgekit_tiles t = *tiles;
    const int32_t across = (t.columns + t.tile_columns - 1) / t.tile_columns, area = t.tile_rows * t.tile_columns;
    int32_t found = 0;
    for (int32_t top = 0; top < t.rows; top += t.tile_rows) {
        const int32_t height = MIN(t.tile_rows, t.rows - top);
        for (int32_t row = top; row < top + height; row++) {
            const int32_t first = row_classes[row] * t.background_columns;
            for (int32_t i = 0; i < t.columns; i++) cell_rows[row * t.columns + i] = first + column_classes[i];
        }
        if (area == 1) {
            found =
                place_cells(mask, top * t.columns, (top + 1) * t.columns, t.background_rows, cell_rows, units, found);
            continue;
        }
        memset(line, 0, (size_t)t.columns);
        for (int32_t row = top; row < top + height; row++) merge(line, mask + row * t.columns, t.columns);
        for (int32_t at = next_mark(line, 0, t.columns); at < t.columns; at = next_mark(line, at, t.columns)) {
            const int32_t tile = at / t.tile_columns, left = tile * t.tile_columns;
            const int32_t width = MIN(t.tile_columns, t.columns - left), first = t.background_rows + found * area;
            for (int32_t i = 0; i < height; i++)
#pragma GCC unroll 1
                for (int32_t j = 0; j < width; j++)
                    cell_rows[(top + i) * t.columns + left + j] = first + i * t.tile_columns + j;
            units[found++] = top / t.tile_rows * across + tile;
            at = left + width;
        }
    }
    *count = found;
    return EDGEKIT_OK;
}

edgekit_status edgekit_write_background(float *rows, const float *background, int32_t size, int32_t repeats) {
    for (int32_t copy = 0; copy <= repeats; copy++, rows += size)
        for (int32_t i = 0; i < size; i += LANES) v_store(rows + i, v_load(background + i));
    return EDGEKIT_OK;
}

edgekit_status edgekit_check_indices(const int32_t *any_outside) {
    return *any_outside ? EDGEKIT_BAD_INDEX : EDGEKIT_OK;
}
