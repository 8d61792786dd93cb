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

static inline int32_t voxels_before(const uint64_t *bits, const int32_t *ranks, uint32_t cell) {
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

static inline int32_t divide(int32_t position, int32_t stride) {
    return stride == 2 ? position >> 1 : position / stride;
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
            first[axis] = divide(MAX(at[axis] - s.kernel[axis] + s.stride[axis], 0), s.stride[axis]);
            last[axis] = MIN(divide(at[axis], s.stride[axis]), s.coarse.size[axis] - 1);
        }
        for (int32_t y = first[1]; y <= last[1]; y++)
            for (int32_t x = first[0]; x <= last[0]; x++)
                for (int32_t z = first[2]; z <= last[2]; z++) mark(table, cell_at(&s.coarse, x, y, z));
    }
    frame->points_over_capacity += list_cells(&s.coarse, table, cells, count);
    return EDGEKIT_OK;
}

/* A run of cells along z: a bit for each that holds a voxel, and the place of the lowest that does. */
typedef struct {
    uint64_t present;
    int32_t first;
} column;

/* What one coarse voxel reads. Its lowest `below` layers lie under the lattice, and `inside` has a bit for each from
 * z on that lies in it. */
typedef struct {
    int32_t x, y, z, below;
    uint64_t inside;
} footprint;

VINLINE footprint footprint_of(const edgekit_stencil *s, int32_t cell) {
    const voxel v = voxel_at(&s->coarse, cell);
    const int32_t layers = s->fine.size[2], lowest = v.z * s->stride[2] - s->pad[2], z = MIN(MAX(lowest, 0), layers);
    return (footprint){v.x * s->stride[0] - s->pad[0], v.y * s->stride[1] - s->pad[1], z, MAX(-lowest, 0),
                       ((uint64_t)1 << MAX(MIN(lowest + s->kernel[2], layers) - z, 0)) - 1};
}

VINLINE column read_column(const uint64_t *bits, const int32_t *ranks, uint32_t cell, footprint f) {
    uint64_t run;
    memcpy(&run, (const char *)bits + cell / 8, sizeof run);
    return (column){(run >> cell % 8 & f.inside) << f.below, voxels_before(bits, ranks, cell)};
}

static column read_column_or_none(const edgekit_lattice *lattice, const uint64_t *bits, footprint f, int32_t dx,
                                  int32_t dy) {
    const int32_t x = f.x + dx, y = f.y + dy, *ranks = (const int32_t *)(bits + bit_words(lattice));
    const bool exists = x >= 0 && y >= 0 && x < lattice->size[0] && y < lattice->size[1];
    return exists ? read_column(bits, ranks, cell_at(lattice, x, y, f.z), f) : (column){0};
}

/* It packs each column of a block of voxels into one number, and then unpacks a voxel's layers as vectors. */
VINLINE void map_cubes(const edgekit_stencil *stencil, const uint64_t *bits, const int32_t *cells, int32_t count,
                       int32_t *restrict map, const int32_t side) {
    enum { BLOCK = 32, MAX_PLANE = 25 };
    const edgekit_stencil s = *stencil;
    const int32_t *ranks = (const int32_t *)(bits + bit_words(&s.fine)), plane = side * side;
    int32_t packed[BLOCK * MAX_PLANE + LANES] = {0}, steps[MAX_PLANE];
    for (int32_t tap = 0; tap < plane; tap++) steps[tap] = cell_at(&s.fine, tap % side, tap / side, 0);
    for (int32_t first = 0; first < count; first += BLOCK) {
        const int32_t voxels = MIN(BLOCK, count - first);
        for (int32_t i = 0; i < voxels; i++) {
            const footprint f = footprint_of(&s, cells[first + i]);
            const int32_t corner = cell_at(&s.fine, f.x, f.y, f.z);
            const bool within = f.x >= 0 && f.y >= 0 && f.x + side <= s.fine.size[0] && f.y + side <= s.fine.size[1];
#pragma GCC unroll 9
            for (int32_t tap = 0; tap < plane; tap++) {
                const column c = __builtin_expect(within, 1)
                                     ? read_column(bits, ranks, corner + steps[tap], f)
                                     : read_column_or_none(&stencil->fine, bits, f, tap % side, tap / side);
                packed[i * plane + tap] = c.first << side | (int32_t)c.present;
            }
        }
        /* A vector runs into the next layer or voxel, which then overwrites it. */
        for (int32_t i = 0; i < voxels; i++)
            for (int32_t dz = 0; dz < side; dz++, map += plane)
                for (int32_t tap = 0; tap < plane; tap += LANES) {
                    const vint both = v_load_int(packed + i * plane + tap);
                    vint place = both >> side;
                    for (int32_t under = 0; under < dz; under++) place += both >> under & 1;
                    v_store_int(map + tap, place | ((both >> dz & 1) - 1));
                }
    }
}

edgekit_status edgekit_neighbours(const edgekit_stencil *stencil, const uint64_t *fine_table, const int32_t *cells,
                                  int32_t count, int32_t *map) {
    const int32_t *k = stencil->kernel, side = k[0] == k[1] && k[1] == k[2] ? k[0] : 0, plane = k[0] * k[1];
    if (side == 2)
        map_cubes(stencil, fine_table, cells, count, map, 2);
    else if (side == 3)
        map_cubes(stencil, fine_table, cells, count, map, 3);
    else if (side == 5)
        map_cubes(stencil, fine_table, cells, count, map, 5);
    else
        for (int32_t i = 0; i < count; i++, map += plane * k[2])
            for (int32_t tap = 0; tap < plane; tap++) {
                column c = read_column_or_none(&stencil->fine, fine_table, footprint_of(stencil, cells[i]), tap % k[0],
                                               tap / k[0]);
                for (int32_t dz = 0; dz < k[2]; dz++, c.first += c.present & 1, c.present >>= 1)
                    map[dz * plane + tap] = c.first | ((int32_t)(c.present & 1) - 1);
            }
    return EDGEKIT_OK;
}

edgekit_status edgekit_parents(const int32_t *map, int32_t count, int32_t taps, int32_t fine_count, int32_t *parents) {
    memset(parents, 0xff, (size_t)fine_count * sizeof *parents);
    /* A missing child writes to the slack, which saves a branch that cannot be predicted. */
    for (int32_t i = 0; i < count; i++)
        for (int32_t tap = 0; tap < taps; tap++, map++) parents[MIN((uint32_t)*map, (uint32_t)fine_count)] = i;
    return EDGEKIT_OK;
}
