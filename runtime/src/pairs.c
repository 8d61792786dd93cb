/* The neighbours that exist, in the order in which the gather-GEMM multiplies them. */
#include "common.h"
#include "parts.h"
#include "tiles.h"

/* Four taps of up to PAIR_TILE rows, each as a row of its own. Past the last tap it reads on into the next row. */
static void transpose_taps(const int32_t *map, int32_t rows, int32_t taps, int32_t by_tap[4][PAIR_TILE]) {
    for (int32_t row = 0; row < rows; row += LANES) {
        quad quads[LANES];
        for (int32_t i = 0; i < LANES; i++) quads[i] = q_load(map + MIN(row + i, rows - 1) * taps);
        const vpoint p = v_load_points(quads, NULL);
        v_store(by_tap[0] + row, p.x);
        v_store(by_tap[1] + row, p.y);
        v_store(by_tap[2] + row, p.z);
        v_store(by_tap[3] + row, p.w);
    }
}

edgekit_status edgekit_list_pairs(const int32_t *map, int32_t count, int32_t taps, int32_t sources, int32_t *pairs,
                                  int32_t *starts, int32_t begin, int32_t end) {
    const int32_t start = part_start(count, PAIR_TILE, begin), stop = part_start(count, PAIR_TILE, end);
    int32_t listed = start * taps, by_tap[4][PAIR_TILE]; /* as if no earlier neighbour were missing */
    starts += start / PAIR_TILE * (taps + 1);
    for (int32_t first = start; first < stop; first += PAIR_TILE) {
        const int32_t rows = MIN(PAIR_TILE, count - first);
        for (int32_t tap = 0; tap < taps; tap++) {
            if (tap % 4 == 0) transpose_taps(map + (size_t)first * taps + tap, rows, taps, by_tap);
            *starts++ = listed;
            for (int32_t row = 0; row < rows; row += LANES) {
                const vint index = v_load_int(by_tap[tap % 4] + row), place = v_iota() + row;
                const vuint source = (vuint)(index + ((index < 0) & (sources + 1)));
                const vint exists = (source < (uint32_t)sources) & (place < rows);
                listed += v_compress(pairs + listed, (vint)(source * PAIR_TILE) + place, exists);
            }
        }
        *starts++ = listed;
    }
    return EDGEKIT_OK;
}

edgekit_status edgekit_count_pairs(const int32_t *starts, int32_t count, int32_t taps, int32_t *pair_count) {
    *pair_count = 0;
    for (int32_t first = 0; first < count; first += PAIR_TILE, starts += taps + 1)
        *pair_count += starts[taps] - *starts;
    return EDGEKIT_OK;
}
