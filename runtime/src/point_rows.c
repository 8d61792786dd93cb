/* From the cloud to a row of features for each point, and the pillar or voxel that it belongs to. */
#include "parts.h"
#include "stages.h"
#include "vgeometry.h"

typedef struct {
    vpoint from_center;
    vint cell; /* -1 outside */
} placed;

VINLINE placed place(const edgekit_grid *grid, const edgekit_cloud *cloud, int32_t i) {
    vfloat x = v_load(cloud->planes[EDGEKIT_X] + i), y = v_load(cloud->planes[EDGEKIT_Y] + i);
    vfloat z = v_load(cloud->planes[EDGEKIT_Z] + i);
    /* The test is on the cell coordinate: a float just inside the range can still round into the next cell. */
    vfloat u = (x - grid->min_m[0]) / grid->cell_m, v = (y - grid->min_m[1]) / grid->cell_m;
    vint inside =
        (u >= 0) & (u < (float)grid->columns) & (v >= 0) & (v < (float)grid->rows) & (v_iota() + i < cloud->count);
    if (!grid->any_z) inside &= (z >= grid->min_m[2]) & (z < grid->max_m[2]);
    if (cloud->range_m > 0) inside &= x * x + y * y < cloud->range_m * cloud->range_m;
    vint column = v_truncate(v_keep(inside, u)), row = v_truncate(v_keep(inside, v));
    vint cell = row * grid->columns + column;
    vfloat center_z = v_splat(0.5f * (grid->min_m[2] + grid->max_m[2]));
    if (grid->layers) {
        const float layer_m = (grid->max_m[2] - grid->min_m[2]) / (float)grid->layers;
        const vfloat w = (z - grid->min_m[2]) / layer_m;
        inside &= w < (float)grid->layers;
        const vint layer = v_truncate(v_keep(inside, w));
        cell = cell * grid->layers + layer;
        center_z = (v_to_float(layer) + 0.5f) * layer_m + grid->min_m[2];
    }
    vpoint from_center = {x - ((v_to_float(column) + 0.5f) * grid->cell_m + grid->min_m[0]),
                          y - ((v_to_float(row) + 0.5f) * grid->cell_m + grid->min_m[1]), z - center_z, v_splat(1)};
    return (placed){from_center, cell | ~inside};
}

edgekit_status edgekit_locate(const edgekit_grid *settings, const edgekit_cloud *points, int32_t *cells, int32_t begin,
                              int32_t end) {
    const edgekit_grid grid = *settings;
    const edgekit_cloud cloud = *points;
    const int32_t stop = part_start(cloud.count, LANES, end);
    for (int32_t i = part_start(cloud.count, LANES, begin); i < stop; i += LANES)
        v_store_int(cells + i, place(&grid, &cloud, i).cell);
    return EDGEKIT_OK;
}

edgekit_status edgekit_cap_points(const edgekit_cloud *cloud, const int32_t *slots, int32_t slot_count, int32_t most,
                                  uint8_t *taken, int32_t *capped) {
    const float *age = cloud->planes[EDGEKIT_AGE];
    memset(taken, 0, (size_t)slot_count);
    for (int32_t end = cloud->count, first = end; end > 0; end = first) {
        do first--;
        while (first > 0 && age[first - 1] == age[end - 1]);
        for (int32_t i = first; i < end; i++) {
            const int32_t slot = slots[i], fits = slot >= 0 && taken[slot] < most;
            if (slot >= 0) taken[slot] += (uint8_t)fits;
            capped[i] = slot | (fits - 1);
        }
    }
    return EDGEKIT_OK;
}

edgekit_status edgekit_count_rows(const edgekit_cloud *cloud, const int32_t *cells, const int32_t *slots,
                                  int32_t *starts, int32_t *count, edgekit_frame *frame) {
    starts[0] = 0;
    for (int32_t part = 0; part < EDGEKIT_PARTS; part++) {
        const int32_t stop = part_start(cloud->count, LANES, part + 1);
        vint found = {0};
        for (int32_t i = part_start(cloud->count, LANES, part); i < stop; i += LANES)
            found -= (v_load_int(slots + i) >= 0) & (v_iota() + i < stop);
        starts[part + 1] = starts[part] + v_sum_int(found);
    }
    *count = frame->points_in_range = starts[EDGEKIT_PARTS];
    int32_t first_inside = cloud->newest;
    while (first_inside < cloud->count && cells[first_inside] < 0) first_inside++;
    /* A thinned scan may rightly have no points, as nothing changed; and so may a range that the ladder has cut. */
    const bool expects_points = cloud->newest < cloud->count && !(cloud->range_m > 0);
    if (expects_points && first_inside == cloud->count) frame->status = EDGEKIT_FRAME_EMPTY_INPUT;
    return EDGEKIT_OK;
}

edgekit_status edgekit_sum_slots(const edgekit_grid *settings, const edgekit_cloud *points, const int32_t *slots,
                                 int32_t slot_count, float *slot_sums, int32_t begin, int32_t end) {
    const edgekit_grid grid = *settings;
    const edgekit_cloud cloud = *points;
    const int32_t low = half_start(slot_count + 1, begin), high = half_start(slot_count + 1, end);
    quad *sums = (quad *)slot_sums;
    memset(sums + low, 0, (size_t)(high - low) * sizeof *sums);
    int32_t offsets[LANES];
    v_store_int(offsets, v_iota() * 4);
    for (int32_t i = 0; i < cloud.count; i += LANES) {
        uint32_t own = v_bits_between(slots, i, cloud.count, low, high);
        if (!own) continue;
        quad from_center[LANES];
        v_store_points((float *)from_center, offsets, place(&grid, &cloud, i).from_center);
        for (; own; own &= own - 1) sums[slots[i + __builtin_ctz(own)]] += from_center[__builtin_ctz(own)];
    }
    return EDGEKIT_OK;
}

/* Packs the chosen lanes' features into rows. It may write as far as LANES rows and three floats. */
VINLINE void store_rows(float *rows, int32_t width, const vfloat *all, const edgekit_feature *order, uint32_t chosen) {
    /* A lane that is not chosen gets the next one's row, and is overwritten by it. */
    int32_t offsets[LANES];
    if (chosen == (1u << LANES) - 1)
        v_store_int(offsets, v_iota() * width);
    else
        for (int lane = 0; lane < LANES; lane++)
            offsets[lane] = __builtin_popcount(chosen & ((1u << lane) - 1)) * width;
    /* The last four features go first, because they may spill into the next row. */
    for (int32_t f = (width - 1) & ~3; f >= 0; f -= 4)
        v_store_points(rows + f, offsets,
                       (vpoint){all[order[f]], all[order[f + 1]], all[order[f + 2]], all[order[f + 3]]});
}

edgekit_status edgekit_point_rows(const edgekit_grid *settings, const edgekit_cloud *points, const int32_t *slots,
                                  int32_t slot_count, const float *sums, const int32_t *starts, float *features,
                                  int32_t *row_slots, int32_t begin, int32_t end) {
    const edgekit_grid grid = *settings;
    const edgekit_cloud cloud = *points;
    const int32_t width = grid.feature_count, stop = part_start(cloud.count, LANES, end), end_row = starts[end];
    edgekit_feature order[EDGEKIT_FEATURES] = {0};
    const float *planes[EDGEKIT_PLANES]; /* one that no feature uses is not fetched */
    for (int plane = 0; plane < EDGEKIT_PLANES; plane++) planes[plane] = cloud.planes[EDGEKIT_X];
    for (int32_t f = 0; f < width; f++)
        if ((order[f] = grid.features[f]) <= EDGEKIT_DEVIATION) planes[order[f]] = cloud.planes[order[f]];

    vfloat all[EDGEKIT_FEATURES] = {0};
    for (int32_t i = part_start(cloud.count, LANES, begin), row = starts[begin]; i < stop; i += LANES) {
        const vpoint from_center = place(&grid, &cloud, i).from_center;
        const vint slot = v_load_int(slots + i), has_row = (slot >= 0) & (v_iota() + i < stop);
        for (int plane = 0; plane < EDGEKIT_PLANES; plane++) all[plane] = v_load(planes[plane] + i);
        all[EDGEKIT_CENTER_DX] = from_center.x;
        all[EDGEKIT_CENTER_DY] = from_center.y;
        all[EDGEKIT_CENTER_DZ] = from_center.z;
        if (sums) {
            int32_t index[LANES];
            v_store_int(index, v_select_int(has_row, slot, v_splat_int(slot_count)));
            vpoint sum = v_load_points((const quad *)sums, index);
            all[EDGEKIT_MEAN_DX] = from_center.x - sum.x / sum.w;
            all[EDGEKIT_MEAN_DY] = from_center.y - sum.y / sum.w;
            all[EDGEKIT_MEAN_DZ] = from_center.z - sum.z / sum.w;
        }
        /* The rows past the end are another thread's, so the last few take a detour. */
        float last_features[LANES * EDGEKIT_FEATURES + 3], *rows = features + (size_t)row * width;
        int32_t last_slots[LANES];
        const bool near_end = row + LANES + 3 > end_row;
        store_rows(near_end ? last_features : rows, width, all, order, v_bits(has_row));
        const int32_t found = v_compress(near_end ? last_slots : row_slots + row, slot, has_row);
        if (near_end && found) {
            memcpy(rows, last_features, (size_t)(found * width) * sizeof *rows);
            memcpy(row_slots + row, last_slots, (size_t)found * sizeof *row_slots);
        }
        row += found;
    }
    return EDGEKIT_OK;
}

edgekit_status edgekit_pad_rows(const uint8_t *taken, int32_t slot_count, int32_t most, int32_t width, float *features,
                                int32_t *row_slots, int32_t *count) {
    const size_t points = (size_t)*count;
    size_t rows = points;
    for (int32_t slot = 0; slot < slot_count; slot++)
        if (taken[slot] && taken[slot] < most) row_slots[rows++] = slot;
    memset(features + points * width, 0, (rows - points) * width * sizeof *features);
    *count = (int32_t)rows;
    return EDGEKIT_OK;
}
