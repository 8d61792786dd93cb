/* One point a voxel. The voxel's size is bisected afresh for each scan, so that no result depends on an earlier one. */
#include "samplers.h"

enum { TILE = 512, MAX_STEPS = 20, SURPLUS = 1000, BIAS = 1 << 15 };

/* Of a hash table that stays under a third full. */
static int table_bits(int32_t entries) { return 64 - __builtin_clzll(3 * ((uint64_t)entries + TILE)); }

size_t edgekit_voxel_bytes(int32_t points) { return sizeof(uint64_t) << table_bits(points); }

/* Positive and under 65,536, so that a key is never zero. */
VINLINE vuint cell_of(const float *plane, float size_m) {
    vfloat scaled = v_load(plane) / size_m;
    vint cell = v_truncate(scaled);
    return (vuint)(cell + (v_to_float(cell) > scaled) + BIAS);
}

/* Lists the first point of each voxel, but gives up soon after `limit` of them. */
static int32_t list_voxels(const planes *points, float size_m, int32_t limit, uint64_t *table, int32_t *rows) {
    const int bits = table_bits(MIN(limit, points->count));
    const uint32_t last_slot = (1u << bits) - 1;
    memset(table, 0, sizeof *table << bits);
    int32_t found = 0;
    for (int32_t first = 0; first < points->count && found < limit; first += TILE) {
        const int32_t count = MIN(TILE, points->count - first);
        int32_t xy_row[LANES + TILE], z_row[LANES + TILE], slots[TILE], starts[TILE], start_count = 0;
        int32_t *xy = xy_row + LANES, *z = z_row + LANES;
        xy[-1] = z[-1] = 0;
        for (int32_t i = 0; i < count; i += LANES) {
            vuint column = cell_of(points->x + first + i, size_m) << 16 | cell_of(points->y + first + i, size_m);
            vuint layer = cell_of(points->z + first + i, size_m);
            v_store_int(xy + i, (vint)column);
            v_store_int(z + i, (vint)layer);
            v_store_int(slots + i, (vint)(v_mix(column + layer * 0x9e3779b1u) >> (32 - bits)));
        }
        /* In a scan's order, most points share the voxel of the one before. */
        for (int32_t i = 0; i < count; i += LANES) {
            vint moved = (v_load_int(xy + i) != v_load_int(xy + i - 1)) | (v_load_int(z + i) != v_load_int(z + i - 1));
            start_count += v_compress(starts + start_count, v_iota() + i, moved & (v_iota() + i < count));
        }
        for (int32_t i = 0; i < start_count; i++) {
            const int32_t at = starts[i];
            const uint64_t key = (uint64_t)z[at] << 32 | (uint32_t)xy[at];
            uint32_t slot = (uint32_t)slots[at];
            /* One branch for "neither empty nor this key": which of the two it is cannot be predicted. */
            while (MIN(table[slot], table[slot] ^ key)) slot = (slot + 1) & last_slot;
            rows[found] = first + at;
            found += !table[slot];
            table[slot] = key;
        }
    }
    return found;
}

int32_t edgekit_voxel_points(const planes *points, int32_t wanted, void *scratch, int32_t *rows) {
    float low_m = 0.05f, high_m = 2, size_m = 0.2f;
    for (int step = 1; step < MAX_STEPS; step++) {
        const int32_t found = list_voxels(points, size_m, wanted + SURPLUS, scratch, rows);
        if (found >= wanted && found < wanted + SURPLUS) return found;
        *(found < wanted ? &high_m : &low_m) = size_m;
        size_m = (low_m + high_m) / 2;
    }
    return list_voxels(points, size_m, points->count, scratch, rows);
}
