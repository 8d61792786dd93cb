#include "screen.h"

enum {
    TILE = 256,
    FETCH_AHEAD = 2 * TILE,
    RANGE_BINS = 1024,
    GROUND_SIDE = 32,
    GROUND_BINS = 2048,
    MIN_GROUND_CELLS = 8
};

/* Reads a tile, lists its usable points and gives each a bin that grows with its range, by about 1% a step. */
static int32_t usable_in_tile(const edgekit_sensor *sensor, const edgekit_scan *scan, int32_t first, quad *points,
                              int32_t *usable, int32_t *bins) {
    const int32_t count = MIN(TILE, scan->count - first);
    const float *ego = sensor->ego_box_m;
    int32_t found = 0;
    read_points(points, scan, first, count);
    for (int32_t i = 0; i < count; i += LANES) {
        for (int64_t next = (int64_t)first + FETCH_AHEAD + i, end = MIN(next + LANES, scan->count); next < end;
             next += 4)
            __builtin_prefetch((const char *)scan->xyz + (size_t)next * scan->stride_bytes);
        vpoint p = v_load_points(points + i, NULL);
        vint own = (p.x > ego[0]) & (p.y > ego[1]) & (p.x < ego[2]) & (p.y < ego[3]);
        found += v_compress(usable + found, v_iota() + i, v_is_valid(p) & ~own);
        vfloat range_m2 = v_min(v_max(v_dot(p, p), v_splat(1)), v_splat(65000));
        v_store_int(bins + i, ((vint)range_m2 - (vint)v_splat(1)) >> 17);
    }
    return found;
}

int32_t edgekit_screen(const edgekit_sensor *sensor, const edgekit_scan *scan, quad *points, int32_t capacity,
                       edgekit_frame *frame) {
    quad tile[TILE];
    int32_t usable[TILE], bins[TILE];
    /* Bins below last_bin stay whole; last_bin gets the room that is left. */
    int32_t last_bin = RANGE_BINS, room = capacity;
    if (scan->count > capacity) {
        int32_t histogram[RANGE_BINS] = {0};
        for (int64_t first = 0; first < scan->count; first += TILE) {
            int32_t found = usable_in_tile(sensor, scan, (int32_t)first, tile, usable, bins);
            for (int32_t i = 0; i < found; i++) histogram[bins[usable[i]]]++;
        }
        for (last_bin = 0; last_bin < RANGE_BINS && histogram[last_bin] <= room; last_bin++)
            room -= histogram[last_bin];
    }
    const bool packed = scan->stride_bytes == sizeof(quad) && (uintptr_t)scan->intensity == (uintptr_t)scan->xyz + 12;
    int32_t kept = 0, total = 0;
    for (int64_t first = 0; first < scan->count; first += TILE) {
        int32_t found = usable_in_tile(sensor, scan, (int32_t)first, tile, usable, bins);
        total += found;
        if (packed && found == TILE && last_bin == RANGE_BINS) { /* as for most tiles of most scans */
            memcpy(points + kept, (const char *)scan->xyz + first * sizeof(quad), sizeof tile);
            kept += TILE;
            continue;
        }
        for (int32_t i = 0; i < found; i++) {
            int32_t at = usable[i];
            if (bins[at] >= last_bin && (bins[at] > last_bin || room-- <= 0)) continue;
            quad point = tile[at];
            float intensity = 0;
            if (scan->intensity)
                memcpy(&intensity, (const char *)scan->intensity + (size_t)(first + at) * scan->stride_bytes, 4);
            point[3] = intensity;
            points[kept++] = point;
        }
    }
    for (int32_t i = kept; i % LANES; i++) points[i] = (quad){0};
    frame->points_invalid += scan->count - total;
    frame->points_over_capacity += total - kept;
    return kept;
}

/* Most square metres near a vehicle show some ground, so the median of their lowest points is the ground. Obstacles
 * raise a cell and reflections lower it; the median ignores both, and a slope cancels out. */
float edgekit_measure_height(const quad *points, int32_t count, const transform *level) {
    enum { CELLS = GROUND_SIDE * GROUND_SIDE, COPIES = 4 };
    const float cell_m = 0.75f, bins_per_m = 50, lowest_m = -36;
    /* Neighbouring points share a cell; separate copies keep their updates from waiting on each other. */
    int16_t lowest[COPIES][CELLS + 1];
    for (int copy = 0; copy < COPIES; copy++)
        for (int cell = 0; cell <= CELLS; cell++) lowest[copy][cell] = GROUND_BINS;
    for (int32_t i = 0; i < count; i += LANES) {
        vpoint p = v_apply(level, v_load_points(points + i, NULL));
        vfloat u = p.x / cell_m + GROUND_SIDE / 2, v = p.y / cell_m + GROUND_SIDE / 2;
        vfloat bin = (p.z - lowest_m) * bins_per_m;
        vint inside = (u >= 0) & (u < GROUND_SIDE) & (v >= 0) & (v < GROUND_SIDE) & (bin >= 0) & (bin < GROUND_BINS) &
                      (v_iota() + i < count);
        vint cell = v_truncate(v_keep(inside, v)) * GROUND_SIDE + v_truncate(v_keep(inside, u));
        int32_t cells[LANES], bins[LANES];
        v_store_int(cells, v_select_int(inside, cell, v_splat_int(CELLS)));
        v_store_int(bins, v_truncate(v_keep(inside, bin)));
        for (int lane = 0; lane < LANES; lane++) {
            int16_t *slot = &lowest[lane % COPIES][cells[lane]];
            *slot = (int16_t)MIN(*slot, bins[lane]);
        }
    }
    int16_t histogram[GROUND_BINS + 1] = {0};
    for (int cell = 0; cell < CELLS; cell++) {
        int16_t bin = GROUND_BINS;
        for (int copy = 0; copy < COPIES; copy++) bin = MIN(bin, lowest[copy][cell]);
        histogram[bin]++;
    }
    int32_t seen = CELLS - histogram[GROUND_BINS], bin = 0;
    if (seen < MIN_GROUND_CELLS) return NAN;
    /* A little under the median, because obstacles are far more common than reflections. */
    for (int32_t below = histogram[0]; below * 5 < seen * 2; below += histogram[bin]) bin++;
    return -(lowest_m + ((float)bin + 1) / bins_per_m);
}
