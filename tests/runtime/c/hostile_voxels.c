/* Drives the voxel stages at the edges of their capacities. */
#define _POSIX_C_SOURCE 200809L
#include "voxel_checks.h"

enum { CAPACITY = 301 };

/* Each point has a voxel of its own, and the first and last cells are among them. */
static void drive(int32_t points) {
    const int32_t columns = 2 * (9 + next() % 9), rows = 2 * (5 + next() % 9), layers = 3 + next() % 40;
    const int32_t size = columns * rows * layers, kept = points < CAPACITY ? points : CAPACITY;
    const edgekit_grid grid = {{0, 0, 0}, {columns, rows, layers},      1,     columns, rows,
                               2,         {EDGEKIT_Z, EDGEKIT_MEAN_DX}, layers};
    edgekit_cloud cloud = {.count = points};
    for (int plane = 0; plane < EDGEKIT_PLANES; plane++) cloud.planes[plane] = exactly(points + EDGEKIT_SLACK, 4);
    for (int32_t i = 0; i < points; i++) {
        const int32_t cell = points > 1 ? (int32_t)((int64_t)i * (size - 1) / (points - 1)) : 0;
        const int32_t values[EDGEKIT_PLANES] = {cell / layers % columns, cell / layers / columns, cell % layers, 0,
                                                -i / 99};
        for (int plane = 0; plane < EDGEKIT_PLANES; plane++) cloud.planes[plane][i] = (float)values[plane] + 0.5f;
    }

    edgekit_frame frame = {.struct_size = sizeof frame};
    level fine = new_level((edgekit_lattice){{columns, rows, layers}, CAPACITY, {uniform(-50, 50), uniform(0, 9)}});
    int32_t *cells = indices(points), *slots = indices(points), *row_slots = indices(points);
    IN_PARTS(EDGEKIT_PARTS, edgekit_locate, &grid, &cloud, cells);
    voxelise(&fine, &cloud, cells, slots, &frame);
    EXPECT(fine.count == kept && frame.points_over_capacity == points - kept);
    uint8_t *taken = exactly(kept, 1);
    float *sums = exactly(kept + 1, 16), *features = exactly(2 * (points + EDGEKIT_SLACK), 4),
          *means = exactly(kept, 8);
    EXPECT(edgekit_cap_points(&cloud, slots, kept, 1, taken, cells) == EDGEKIT_OK);
    EXPECT(write_rows(&grid, &cloud, cells, kept, sums, features, row_slots, &frame) == kept);
    IN_PARTS(EDGEKIT_HALVES, edgekit_voxel_means, features, row_slots, kept, 2, kept, sums, means);
    for (int32_t i = 0; i < kept; i++) EXPECT(means[2 * i] == fine.cells[i] % layers + 0.5f && means[2 * i + 1] == 0);
    check_level(&fine);

    for (int32_t side = 2; side <= 3; side++) {
        level coarse =
            new_level((edgekit_lattice){{columns / 2, rows / 2, (layers + 1) / 2}, 1 + next() % 999, {3, 3}});
        const edgekit_stencil down = {
            fine.lattice, coarse.lattice, {side, side, side}, {2, 2, 2}, {side - 2, side - 2, 0}};
        coarsen(&down, &fine, &coarse, &frame);
        check_map(&down, &fine, &coarse);
        check_level(&coarse);
        free(coarse.table), free(coarse.cells);
    }
    for (int plane = 0; plane < EDGEKIT_PLANES; plane++) free(cloud.planes[plane]);
    free(fine.table), free(fine.cells), free(cells), free(slots), free(row_slots);
    free(taken), free(sums), free(features), free(means);
}

int main(int argc, char **argv) {
    state = strtoull(argv[argc - 1], NULL, 10);
    const int32_t counts[] = {0, 1, PATCH, PAIR_TILE, CAPACITY - 1, CAPACITY, CAPACITY + 1, 540};
    for (int i = 0; i < 40; i++) drive(counts[i % 8]);
    return 0;
}
