/* From the cloud to a row of features for each point, and the pillar or voxel that it belongs to. */
#include "stages.h"
#include "vgeometry.h"

typedef struct {
    vpoint from_center;
    vint inside, cell; /* the cell is -1 outside */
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
    return (placed){from_center, inside, cell | ~inside};
}

edgekit_status edgekit_locate(const edgekit_grid *settings, const edgekit_cloud *points, int32_t *cells) {
    const edgekit_grid grid = *settings;
    const edgekit_cloud cloud = *points;
    for (int32_t i = 0; i < cloud.count; i += LANES) v_store_int(cells + i, place(&grid, &cloud, i).cell);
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

/* A point without one gets the spare slot past the last. */
VINLINE vint slot_of(placed p, const int32_t *slots, int32_t i, int32_t slot_count) {
    const vint slot = slots ? v_load_int(slots + i) : p.cell;
    return v_select_int(p.inside & (slot >= 0), slot, v_splat_int(slot_count));
}

static void sum_slots(const edgekit_grid *grid, const edgekit_cloud *cloud, const int32_t *slots, int32_t slot_count,
                      quad *sums) {
    memset(sums, 0, ((size_t)slot_count + 1) * sizeof *sums);
    int32_t offsets[LANES], at[LANES];
    v_store_int(offsets, v_iota() * 4);
    for (int32_t i = 0; i < cloud->count; i += LANES) {
        placed p = place(grid, cloud, i);
        quad points[LANES];
        v_store_points((float *)points, offsets, p.from_center);
        v_store_int(at, slot_of(p, slots, i, slot_count));
        for (int lane = 0; lane < LANES; lane++) sums[at[lane]] += points[lane];
    }
}

edgekit_status edgekit_point_rows(const edgekit_grid *settings, const edgekit_cloud *points, const int32_t *slots,
                                  int32_t slot_count, float *sums, float *features, int32_t *row_slots, int32_t *count,
                                  edgekit_frame *frame) {
    const edgekit_grid grid = *settings;
    const edgekit_cloud cloud = *points;
    const int32_t width = grid.feature_count;
    edgekit_feature order[EDGEKIT_FEATURES] = {0};
    bool needs_mean = false;
    for (int32_t f = 0; f < width; f++) {
        order[f] = grid.features[f];
        needs_mean |= order[f] >= EDGEKIT_MEAN_DX && order[f] <= EDGEKIT_MEAN_DZ;
    }
    if (needs_mean) sum_slots(&grid, &cloud, slots, slot_count, (quad *)sums);

    int32_t kept = 0;
    vint newest_inside = {0};
    vfloat all[EDGEKIT_FEATURES] = {0};
    for (int32_t i = 0; i < cloud.count; i += LANES) {
        placed p = place(&grid, &cloud, i);
        const vint slot = slot_of(p, slots, i, slot_count), has_row = slot < slot_count;
        for (int plane = 0; plane < EDGEKIT_PLANES; plane++) all[plane] = v_load(cloud.planes[plane] + i);
        all[EDGEKIT_CENTER_DX] = p.from_center.x;
        all[EDGEKIT_CENTER_DY] = p.from_center.y;
        all[EDGEKIT_CENTER_DZ] = p.from_center.z;
        if (needs_mean) {
            int32_t index[LANES];
            v_store_int(index, slot);
            vpoint sum = v_load_points((const quad *)sums, index);
            all[EDGEKIT_MEAN_DX] = p.from_center.x - sum.x / sum.w;
            all[EDGEKIT_MEAN_DY] = p.from_center.y - sum.y / sum.w;
            all[EDGEKIT_MEAN_DZ] = p.from_center.z - sum.z / sum.w;
        }
        /* A point outside gets the next point's row, and is overwritten by it. */
        int32_t offsets[LANES];
        uint32_t inside = v_bits(has_row);
        if (inside == (1u << LANES) - 1)
            v_store_int(offsets, v_iota() * width);
        else
            for (int lane = 0; lane < LANES; lane++)
                offsets[lane] = __builtin_popcount(inside & ((1u << lane) - 1)) * width;
        /* The last four features go first, because they may spill into the next row. */
        for (int32_t f = (width - 1) & ~3; f >= 0; f -= 4)
            v_store_points(features + (size_t)kept * width + f, offsets,
                           (vpoint){all[order[f]], all[order[f + 1]], all[order[f + 2]], all[order[f + 3]]});
        kept += v_compress(row_slots + kept, slot, has_row);
        newest_inside |= p.inside & (v_iota() + i >= cloud.newest);
    }
    *count = frame->points_in_range = kept;
    /* A thinned scan may rightly have no points, as nothing changed; and so may a range that the ladder has cut. */
    bool expects_points = cloud.newest < cloud.count && !(cloud.range_m > 0);
    if (expects_points && !v_bits(newest_inside)) frame->status = EDGEKIT_FRAME_EMPTY_INPUT;
    return EDGEKIT_OK;
}

edgekit_status edgekit_padded_point_rows(const edgekit_grid *grid, const edgekit_cloud *cloud, const int32_t *slots,
                                         int32_t slot_count, const uint8_t *taken, int32_t most, float *sums,
                                         float *features, int32_t *row_slots, int32_t *count, edgekit_frame *frame) {
    TRY(edgekit_point_rows(grid, cloud, slots, slot_count, sums, features, row_slots, count, frame));
    const size_t width = (size_t)grid->feature_count, points = (size_t)*count;
    size_t rows = points;
    for (int32_t slot = 0; slot < slot_count; slot++)
        if (taken[slot] && taken[slot] < most) row_slots[rows++] = slot;
    memset(features + points * width, 0, (rows - points) * width * sizeof *features);
    *count = (int32_t)rows;
    return EDGEKIT_OK;
}
