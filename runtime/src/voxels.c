/* Levels of voxels. A table is a bit for each cell, and then the number of set bits before each word of them. So a
 * voxel is found without hashing or sorting, and one load shows a whole column of neighbours. */
#include "common.h"
#include "parts.h"
#include "voxel_stages.h"

enum { RINGS = 1024, MARKED_TILE = 256 };

/* With a spare one, because a column is read as eight bytes from any byte on. */
static size_t bit_words(const edgekit_lattice *lattice) {
    return (size_t)lattice->size[0] * (size_t)lattice->size[1] * (size_t)lattice->size[2] / 64 + 2;
}

size_t edgekit_table_words(const edgekit_lattice *lattice) { return (3 * bit_words(lattice) + 1) / 2 + EDGEKIT_HALVES; }

/* The last words of a table count the set bits of each half. */
static uint64_t *half_counts(const edgekit_lattice *lattice, uint64_t *table) {
    return table + edgekit_table_words(lattice) - EDGEKIT_HALVES;
}

static int32_t first_word(const edgekit_lattice *lattice, int32_t half) {
    return half_start((int32_t)bit_words(lattice), half);
}

static int32_t first_cell(const edgekit_lattice *lattice, int32_t half) {
    return (int32_t)MIN((int64_t)first_word(lattice, half) * 64, INT32_MAX);
}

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

static void clear_halves(const edgekit_lattice *lattice, uint64_t *bits, int32_t begin, int32_t end) {
    const int32_t first = first_word(lattice, begin);
    memset(bits + first, 0, (size_t)(first_word(lattice, end) - first) * sizeof *bits);
}

static void count_halves(const edgekit_lattice *lattice, uint64_t *bits, int32_t begin, int32_t end) {
    for (int32_t half = begin; half < end; half++) {
        uint64_t found = 0;
        for (int32_t word = first_word(lattice, half), stop = first_word(lattice, half + 1); word < stop; word++)
            found += (uint64_t)__builtin_popcountll(bits[word]);
        half_counts(lattice, bits)[half] = found;
    }
}

edgekit_status edgekit_mark_points(const edgekit_lattice *lattice, const edgekit_cloud *cloud,
                                   const int32_t *point_cells, uint64_t *table, int32_t begin, int32_t end) {
    const int32_t points = cloud->count, low = first_cell(lattice, begin), high = first_cell(lattice, end);
    clear_halves(lattice, table, begin, end);
    for (int32_t first = 0; first < points; first += MARKED_TILE) {
        /* A repeat, as most are in a scan's order, would only wait for the update before it. */
        int32_t news[MARKED_TILE], count = 0;
        for (int32_t i = first; i < MIN(first + MARKED_TILE, points); i += LANES) {
            const vint cell = v_load_int(point_cells + i), before = i ? v_load_int(point_cells + i - 1) : ~cell;
            count += v_compress(news + count, cell,
                                (cell != before) & (cell >= low) & (cell < high) & (v_iota() + i < points));
        }
        for (int32_t i = 0; i < count; i++) mark(table, news[i]);
    }
    count_halves(lattice, table, begin, end);
    return EDGEKIT_OK;
}

edgekit_status edgekit_list_voxels(const edgekit_lattice *lattice, uint64_t *table, int32_t *cells, int32_t *count,
                                   edgekit_frame *frame, int32_t begin, int32_t end) {
    const uint64_t *counts = half_counts(lattice, table);
    const int32_t marked = (int32_t)(counts[0] + counts[1]), dropped = MAX(marked - lattice->capacity, 0);
    if (dropped) { /* then the first half does it all */
        if (begin) return EDGEKIT_OK;
        drop_farthest(lattice, table);
        if (frame) frame->points_over_capacity += dropped;
        end = EDGEKIT_HALVES;
    }
    if (!begin) *count = marked - dropped;
    int32_t *ranks = (int32_t *)(table + bit_words(lattice)), found = begin ? (int32_t)counts[0] : 0;
    for (int32_t word = first_word(lattice, begin), stop = first_word(lattice, end); word < stop; word++) {
        ranks[word] = found;
        for (uint64_t left = table[word]; left; left &= left - 1) cells[found++] = word * 64 + __builtin_ctzll(left);
    }
    return EDGEKIT_OK;
}

edgekit_status edgekit_find_slots(const edgekit_lattice *lattice, const edgekit_cloud *cloud,
                                  const int32_t *point_cells, const uint64_t *table, int32_t *slots,
                                  edgekit_frame *frame, int32_t begin, int32_t end) {
    const int32_t *ranks = (const int32_t *)(table + bit_words(lattice)), stop = part_start(cloud->count, LANES, end);
    int32_t dropped = 0;
    for (int32_t i = part_start(cloud->count, LANES, begin); i < stop; i++) {
        const int32_t cell = point_cells[i];
        if (cell >= 0 && table[cell >> 6] >> (cell & 63) & 1)
            slots[i] = voxels_before(table, ranks, cell);
        else
            slots[i] = -1, dropped += cell >= 0;
    }
    if (dropped) __atomic_fetch_add(&frame->points_over_capacity, dropped, __ATOMIC_RELAXED);
    return EDGEKIT_OK;
}

edgekit_status edgekit_voxel_means(const float *rows, const int32_t *slots, int32_t row_count, int32_t width,
                                   int32_t count, float *weights, float *means, int32_t begin, int32_t end) {
    const int32_t low = half_start(count, begin), high = half_start(count, end);
    memset(weights + low, 0, (size_t)(high - low) * sizeof *weights);
    memset(means + (size_t)low * width, 0, (size_t)(high - low) * (size_t)width * sizeof *means);
    for (int32_t first = 0; first < row_count; first += LANES)
        for (uint32_t own = v_bits_between(slots, first, row_count, low, high); own; own &= own - 1) {
            const size_t row = (size_t)first + (size_t)__builtin_ctz(own), slot = (size_t)slots[row];
            for (int32_t f = 0; f < width; f++) means[slot * width + f] += rows[row * width + f];
            weights[slot]++;
        }
    for (int32_t i = low; i < high; i++)
        for (int32_t f = 0; f < width; f++) means[(size_t)i * width + f] /= weights[i];
    return EDGEKIT_OK;
}

static inline int32_t divide(int32_t position, int32_t stride) {
    return stride == 2 ? position >> 1 : position / stride;
}

edgekit_status edgekit_mark_coarser(const edgekit_stencil *stencil, const int32_t *fine_cells, int32_t fine_count,
                                    uint64_t *table, int32_t begin, int32_t end) {
    const edgekit_stencil s = *stencil;
    const int32_t low = first_cell(&s.coarse, begin), high = first_cell(&s.coarse, end);
    /* The fine cells of the rows that these halves' rows read. */
    const int64_t coarse_row = cell_at(&s.coarse, 0, 1, 0), fine_row = cell_at(&s.fine, 0, 1, 0);
    const int64_t fine_low = (low / coarse_row * s.stride[1] - s.pad[1]) * fine_row;
    const int64_t fine_high = (high / coarse_row * s.stride[1] - s.pad[1] + s.kernel[1]) * fine_row;
    clear_halves(&s.coarse, table, begin, end);
    for (int32_t i = 0; i < fine_count && fine_cells[i] < fine_high; i++) {
        if (fine_cells[i] < fine_low) continue;
        const voxel v = voxel_at(&s.fine, fine_cells[i]);
        const int32_t at[3] = {v.x + s.pad[0], v.y + s.pad[1], v.z + s.pad[2]};
        int32_t first[3], last[3];
        for (int axis = 0; axis < 3; axis++) {
            first[axis] = divide(MAX(at[axis] - s.kernel[axis] + s.stride[axis], 0), s.stride[axis]);
            last[axis] = MIN(divide(at[axis], s.stride[axis]), s.coarse.size[axis] - 1);
        }
        for (int32_t y = first[1]; y <= last[1]; y++)
            for (int32_t x = first[0]; x <= last[0]; x++)
                for (int32_t z = first[2], cell = cell_at(&s.coarse, x, y, z); z <= last[2]; z++, cell++)
                    if (cell >= low && cell < high) mark(table, cell);
    }
    count_halves(&s.coarse, table, begin, end);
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
                                  int32_t count, int32_t *map, int32_t begin, int32_t end) {
    const int32_t *k = stencil->kernel, side = k[0] == k[1] && k[1] == k[2] ? k[0] : 0, plane = k[0] * k[1];
    const int32_t first = part_start(count, 1, begin), stop = part_start(count, 1, end);
    /* Vectors would run from the last two voxels into another thread's. */
    const int32_t cubes = side == 2 || side == 3 || side == 5 ? MAX(stop - first - 2, 0) : 0;
    map += (size_t)first * plane * k[2];
    if (side == 2) map_cubes(stencil, fine_table, cells + first, cubes, map, 2);
    if (side == 3) map_cubes(stencil, fine_table, cells + first, cubes, map, 3);
    if (side == 5) map_cubes(stencil, fine_table, cells + first, cubes, map, 5);
    map += (size_t)cubes * plane * k[2];
    for (int32_t i = first + cubes; i < stop; i++, map += plane * k[2]) {
        const footprint f = footprint_of(stencil, cells[i]);
        for (int32_t tap = 0; tap < plane; tap++) {
            column c = read_column_or_none(&stencil->fine, fine_table, f, tap % k[0], tap / k[0]);
            for (int32_t dz = 0; dz < k[2]; dz++, c.first += c.present & 1, c.present >>= 1)
                map[dz * plane + tap] = c.first | ((int32_t)(c.present & 1) - 1);
        }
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
