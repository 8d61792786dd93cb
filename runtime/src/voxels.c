/* Levels of voxels. A table is a bit for each cell, and then the number of set bits before each word of them. So a
 * voxel is found without hashing or sorting, and one load shows a whole column of neighbours. */
#include "common.h"
#include "simd.h"
#include "voxel_stages.h"

enum { RINGS = 1024 };

/* With a spare one, because a column is read as eight bytes from any byte on. */
static size_t bit_words(const edgekit_lattice *lattice) {
    return (size_t)lattice->size[0] * (size_t)lattice->size[1] * (size_t)lattice->size[2] / 64 + 2;
}

size_t edgekit_table_words(const edgekit_lattice *lattice) { return (3 * bit_words(lattice) + 1) / 2; }

static inline int32_t cell_at(const edgekit_lattice *lattice, int32_t x, int32_t y, int32_t z) {
    return (y * lattice->size[0] + x) * lattice->size[2] + z;
}

static inline void mark(uint64_t *bits, int32_t cell) { bits[cell >> 6] |= (uint64_t)1 << (cell & 63); }

static inline int32_t voxels_before(const uint64_t *bits, const int32_t *ranks, int32_t cell) {
    return ranks[cell >> 6] + __builtin_popcountll(bits[cell >> 6] & (((uint64_t)1 << (cell & 63)) - 1));
}

static int32_t ring_of(const edgekit_lattice *lattice, float rings_per_cell, int32_t cell) {
    const voxel v = voxel_at(lattice, cell);
    const float dx = (float)v.x + 0.5f - lattice->sensor[0], dy = (float)v.y + 0.5f - lattice->sensor[1];
    return MIN((int32_t)(sqrtf(dx * dx + dy * dy) * rings_per_cell), RINGS - 1);
}

#define EACH_CELL(bits, words, cell)                                                                                   \
    for (size_t word_ = 0; word_ < (words); word_++)                                                                   \
        for (uint64_t left_ = (bits)[word_], cell; left_ && (cell = word_ * 64 + __builtin_ctzll(left_), 1);           \
             left_ &= left_ - 1)

/* Leaves exactly the capacity: whole rings round the sensor, and the first cells of one more. */
static void drop_farthest(const edgekit_lattice *lattice, uint64_t *bits) {
    float reach[2];
    for (int i = 0; i < 2; i++) reach[i] = MAX(fabsf(lattice->sensor[i]), fabsf(lattice->size[i] - lattice->sensor[i]));
    const float scale = RINGS / hypotf(reach[0], reach[1]);
    const size_t words = bit_words(lattice);
    int32_t room[RINGS] = {0};
    EACH_CELL(bits, words, cell) room[ring_of(lattice, scale, (int32_t)cell)]++;
    for (int32_t ring = 0, left = lattice->capacity; ring < RINGS; ring++) left -= room[ring] = MIN(room[ring], left);
    EACH_CELL(bits, words, cell) {
        if (room[ring_of(lattice, scale, (int32_t)cell)]-- <= 0) bits[cell >> 6] ^= (uint64_t)1 << (cell & 63);
    }
}

/* Completes a table whose bits are set, and lists its cells. Returns how many it had to drop. */
static int32_t list_cells(const edgekit_lattice *lattice, uint64_t *bits, int32_t *cells, int32_t *count) {
    const size_t words = bit_words(lattice);
    int32_t *ranks = (int32_t *)(bits + words), found = 0;
    for (size_t word = 0; word < words; word++) {
        ranks[word] = found;
        found += __builtin_popcountll(bits[word]);
    }
    if (found > lattice->capacity) {
        drop_farthest(lattice, bits);
        list_cells(lattice, bits, cells, count);
        return found - *count;
    }
    *count = found;
    EACH_CELL(bits, words, cell) *cells++ = (int32_t)cell;
    return 0;
}

edgekit_status edgekit_voxelise(const edgekit_lattice *lattice, const edgekit_cloud *cloud, const int32_t *point_cells,
                                int32_t *slots, uint64_t *table, int32_t *cells, int32_t *count, edgekit_frame *frame) {
    const int32_t points = cloud->count, *ranks = (int32_t *)(table + bit_words(lattice));
    memset(table, 0, bit_words(lattice) * sizeof *table);
    for (int32_t i = 0; i < points; i++)
        if (point_cells[i] >= 0) mark(table, point_cells[i]);
    const bool dropped = list_cells(lattice, table, cells, count);
    for (int32_t i = 0; i < points; i++)
        slots[i] = point_cells[i] < 0 ? -1 : voxels_before(table, ranks, point_cells[i]);
    for (int32_t i = 0; dropped && i < points; i++) {
        if (slots[i] < 0 || table[point_cells[i] >> 6] >> (point_cells[i] & 63) & 1) continue;
        slots[i] = -1;
        frame->points_over_capacity++;
    }
    return EDGEKIT_OK;
}

edgekit_status edgekit_voxel_means(const float *rows, const int32_t *slots, int32_t row_count, int32_t width,
                                   int32_t count, float *weights, float *means) {
    memset(weights, 0, (size_t)count * sizeof *weights);
    memset(means, 0, (size_t)count * (size_t)width * sizeof *means);
    for (int32_t i = 0; i < row_count; i++, rows += width) {
        float *sum = means + (size_t)slots[i] * width;
        for (int32_t f = 0; f < width; f++) sum[f] += rows[f];
        weights[slots[i]]++;
    }
    for (int32_t i = 0; i < count; i++, means += width)
        for (int32_t f = 0; f < width; f++) means[f] /= weights[i];
    return EDGEKIT_OK;
}

edgekit_status edgekit_coarsen(const edgekit_stencil *stencil, const int32_t *fine_cells, int32_t fine_count,
                               uint64_t *table, int32_t *cells, int32_t *count, edgekit_frame *frame) {
    const edgekit_stencil s = *stencil;
    memset(table, 0, bit_words(&s.coarse) * sizeof *table);
    for (int32_t i = 0; i < fine_count; i++) {
        const voxel v = voxel_at(&s.fine, fine_cells[i]);
        const int32_t at[3] = {v.x + s.pad[0], v.y + s.pad[1], v.z + s.pad[2]};
        int32_t first[3], last[3];
        for (int axis = 0; axis < 3; axis++) {
            first[axis] = MAX(at[axis] - s.kernel[axis] + s.stride[axis], 0) / s.stride[axis];
            last[axis] = MIN(at[axis] / s.stride[axis], s.coarse.size[axis] - 1);
        }
        for (int32_t y = first[1]; y <= last[1]; y++)
            for (int32_t x = first[0]; x <= last[0]; x++)
                for (int32_t z = first[2]; z <= last[2]; z++) mark(table, cell_at(&s.coarse, x, y, z));
    }
    frame->points_over_capacity += list_cells(&s.coarse, table, cells, count);
    return EDGEKIT_OK;
}

VINLINE void map_neighbours(const edgekit_stencil *stencil, const uint64_t *bits, const int32_t *cells, int32_t count,
                            int32_t *restrict map, int32_t wide, int32_t long_, int32_t high) {
    const edgekit_stencil s = *stencil;
    const int32_t *ranks = (const int32_t *)(bits + bit_words(&s.fine)), plane = wide * long_;
    for (int32_t i = 0; i < count; i++, map += plane * high) {
        const voxel v = voxel_at(&s.coarse, cells[i]);
        const int32_t x0 = v.x * s.stride[0] - s.pad[0], y0 = v.y * s.stride[1] - s.pad[1];
        const int32_t z0 = v.z * s.stride[2] - s.pad[2], z = MIN(MAX(z0, 0), s.fine.size[2]);
        const uint64_t inside_z = ((uint64_t)1 << MAX(MIN(z0 + high, s.fine.size[2]) - z, 0)) - 1;
        for (int32_t dy = 0; dy < long_; dy++)
            for (int32_t dx = 0; dx < wide; dx++) {
                const int32_t x = x0 + dx, y = y0 + dy;
                const bool inside = (uint32_t)x < (uint32_t)s.fine.size[0] && (uint32_t)y < (uint32_t)s.fine.size[1];
                const int32_t cell = inside ? cell_at(&s.fine, x, y, z) : 0;
                uint64_t column;
                memcpy(&column, (const char *)bits + (cell >> 3), sizeof column);
                column = (column >> (cell & 7) & (inside ? inside_z : 0)) << MAX(-z0, 0);
                int32_t next = voxels_before(bits, ranks, cell);
                for (int32_t dz = 0; dz < high; dz++) {
                    const int32_t present = column >> dz & 1;
                    map[dz * plane + dy * wide + dx] = next | (present - 1);
                    next += present;
                }
            }
    }
}

edgekit_status edgekit_neighbours(const edgekit_stencil *stencil, const uint64_t *fine_table, const int32_t *cells,
                                  int32_t count, int32_t *map) {
    const int32_t *k = stencil->kernel, side = k[0] == k[1] && k[1] == k[2] ? k[0] : 0;
    /* The usual kernels get loops of their own, unrolled. */
    if (side == 2)
        map_neighbours(stencil, fine_table, cells, count, map, 2, 2, 2);
    else if (side == 3)
        map_neighbours(stencil, fine_table, cells, count, map, 3, 3, 3);
    else
        map_neighbours(stencil, fine_table, cells, count, map, k[0], k[1], k[2]);
    return EDGEKIT_OK;
}

edgekit_status edgekit_parents(const int32_t *map, int32_t count, int32_t taps, int32_t fine_count, int32_t *parents) {
    memset(parents, 0xff, (size_t)fine_count * sizeof *parents);
    /* A missing child writes to the slack, which saves a branch that cannot be predicted. */
    for (int32_t i = 0; i < count; i++)
        for (int32_t tap = 0; tap < taps; tap++, map++) parents[MIN((uint32_t)*map, (uint32_t)fine_count)] = i;
    return EDGEKIT_OK;
}
