/* A cloud through the index maps of sparse networks, with any shapes: voxels, curves and tiles. */
#pragma once
#include "cloud_checks.h"
#include "fuzz.h"
#include "voxel_checks.h"

/* A convolution's reach along one axis, with at least one output. */
static edgekit_axis any_axis(int32_t inputs, int32_t kernel) {
    edgekit_axis a = {inputs, 0, kernel, 1 + next() % 3, 1, next() % kernel, 1};
    while (inputs + 2 * a.pad < kernel) a.pad++;
    a.outputs = (inputs + 2 * a.pad - kernel) / a.stride + 1;
    return a;
}

static void check_coarser(const level *fine, edgekit_frame *frame) {
    edgekit_stencil down = {fine->lattice, {.capacity = 1 + next() % 300, .sensor = {3, 3}}};
    const int32_t cube = ONE_OF(int32_t, 3, 2, 0);
    for (int i = 0; i < 3; i++) {
        const edgekit_axis a = any_axis(fine->lattice.size[i], cube ? cube : 1 + (int32_t)(next() % 4));
        down.coarse.size[i] = a.outputs, down.kernel[i] = a.kernel, down.stride[i] = a.stride, down.pad[i] = a.pad;
    }
    level coarse = new_level(down.coarse);
    coarsen(&down, fine, &coarse, frame);
    check_map(&down, fine, &coarse);
    check_level(&coarse);
    free(coarse.table), free(coarse.cells);
}

static void check_voxels(const edgekit_grid *grid, const edgekit_cloud *cloud, edgekit_frame *frame) {
    edgekit_grid voxels = *grid;
    voxels.layers = 1 + next() % 40, voxels.any_z = 0;
    level l = new_level(
        (edgekit_lattice){{grid->columns, grid->rows, voxels.layers}, 1 + next() % 400, {uniform(-9, 30), 4}});
    const size_t width = (size_t)grid->feature_count;
    int32_t *cells = indices(cloud->count), *slots = indices(cloud->count);
    IN_PARTS(EDGEKIT_PARTS, edgekit_locate, &voxels, cloud, cells);
    voxelise(&l, cloud, cells, slots, frame);
    float *sums = exactly(l.count + 1, 16), *features = exactly(width * (cloud->count + EDGEKIT_SLACK), 4);
    float *means = exactly(width * l.count, 4);
    const int32_t rows = write_rows(&voxels, cloud, slots, l.count, sums, features, cells, frame);
    IN_PARTS(EDGEKIT_HALVES, edgekit_voxel_means, features, cells, rows, grid->feature_count, l.count, sums, means);
    for (size_t i = 0; i < width * l.count; i++) EXPECT(isfinite(means[i]));
    check_level(&l);
    check_coarser(&l, frame);
    free(l.table), free(l.cells), free(cells), free(slots), free(sums), free(features), free(means);
}

static uint8_t *new_mask(size_t cells) { return exactly(cells + EDGEKIT_SLACK, 1); }

/* From the pillars with points to the tiles of a convolution that they reach. */
static void check_tiles(const edgekit_grid *grid, const edgekit_cloud *cloud) {
    const edgekit_reach reach = {any_axis(grid->rows, 1 + next() % 4), any_axis(grid->columns, 1 + next() % 4)};
    const edgekit_tiles tiles = {reach.y.outputs, reach.x.outputs, 1 + next() % 4, 1 + next() % 4, 1, 1};
    const int32_t outputs = tiles.rows * tiles.columns, area = tiles.tile_rows * tiles.tile_columns;
    int32_t *cells = indices(cloud->count), *rows = indices(outputs), *units = indices(outputs), count = 0;
    int32_t *classes = calloc((size_t)outputs, sizeof *classes);
    uint8_t *marked = new_mask(pillars(grid)), *reached = new_mask(outputs),
            *line = new_mask(grid->columns + tiles.columns);
    IN_PARTS(EDGEKIT_PARTS, edgekit_locate, grid, cloud, cells);
    for (int32_t i = 0; i < cloud->count; i++)
        if (cells[i] >= 0) cells[count++] = cells[i];
    EXPECT(edgekit_mark_cells(cells, count, marked, pillars(grid)) == EDGEKIT_OK);
    EXPECT(edgekit_spread(&reach, marked, NULL, reached, line) == EDGEKIT_OK);
    EXPECT(edgekit_demand(&reach, reached, marked) == EDGEKIT_OK);
    EXPECT(edgekit_place_tiles(&tiles, reached, classes, classes, rows, units, &count, line) == EDGEKIT_OK);
    for (int32_t i = 0; i < outputs; i++) EXPECT(rows[i] >= reached[i] && rows[i] <= count * area);
    free(cells), free(rows), free(units), free(classes), free(marked), free(reached), free(line);
}
