/* Levels of voxels and their maps, in buffers exactly as large as their contracts say. */
#pragma once
#include "front_end.h"
#include "hostile.h"
#include "tiles.h"
#include "voxel_stages.h"

enum { PATCH = 16 };

typedef struct {
    edgekit_lattice lattice;
    uint64_t *table;
    int32_t *cells, count;
} level;

static level new_level(edgekit_lattice lattice) {
    return (level){lattice, exactly(edgekit_table_words(&lattice), 8), exactly(lattice.capacity, 4)};
}

static int32_t *indices(size_t count) { return exactly(count + EDGEKIT_SLACK, 4); }

static void voxelise(level *l, const edgekit_cloud *cloud, const int32_t *cells, int32_t *slots, edgekit_frame *frame) {
    IN_PARTS(EDGEKIT_HALVES, edgekit_mark_points, &l->lattice, cloud, cells, l->table);
    IN_PARTS(EDGEKIT_HALVES, edgekit_list_voxels, &l->lattice, l->table, l->cells, &l->count, NULL);
    IN_PARTS(EDGEKIT_PARTS, edgekit_find_slots, &l->lattice, cloud, cells, l->table, slots, frame);
}

static void coarsen(const edgekit_stencil *down, const level *fine, level *coarse, edgekit_frame *frame) {
    IN_PARTS(EDGEKIT_HALVES, edgekit_mark_coarser, down, fine->cells, fine->count, coarse->table);
    IN_PARTS(EDGEKIT_HALVES, edgekit_list_voxels, &coarse->lattice, coarse->table, coarse->cells, &coarse->count,
             frame);
}

static void check_map(const edgekit_stencil *stencil, const level *fine, const level *coarse) {
    const int32_t taps = stencil->kernel[0] * stencil->kernel[1] * stencil->kernel[2], size = coarse->count * taps;
    const int32_t groups = (coarse->count + PAIR_TILE - 1) / PAIR_TILE * (taps + 1);
    int32_t *map = indices(size), *pairs = indices(size), *starts = exactly(groups, 4), present = 0, listed;
    IN_PARTS(EDGEKIT_PARTS, edgekit_neighbours, stencil, fine->table, coarse->cells, coarse->count, map);
    for (int32_t i = 0; i < size; i++) {
        EXPECT(map[i] >= -1 && map[i] < fine->count);
        present += map[i] >= 0;
    }
    IN_PARTS(EDGEKIT_PARTS, edgekit_list_pairs, map, coarse->count, taps, fine->count, pairs, starts);
    EXPECT(edgekit_count_pairs(starts, coarse->count, taps, &listed) == EDGEKIT_OK);
    EXPECT(listed == present && present >= coarse->count);
    int32_t *parents = indices(fine->count);
    EXPECT(edgekit_parents(map, coarse->count, taps, fine->count, parents) == EDGEKIT_OK);
    free(map), free(pairs), free(starts), free(parents);
}

static void check_level(const level *l) {
    const int32_t side = next() % 2 ? 3 : 5, pad = side / 2;
    check_map(&(edgekit_stencil){l->lattice, l->lattice, {side, side, side}, {1, 1, 1}, {pad, pad, pad}}, l, l);
    uint64_t *keys = exactly(2 * (size_t)l->count, 8);
    int32_t *patches = exactly((l->count + PATCH - 1) / PATCH * PATCH, 4), *places = exactly(l->count, 4), count;
    EXPECT(edgekit_serialise(&l->lattice, next() % 4, PATCH, l->cells, l->count, keys, patches, &count, places) == 0);
    for (int32_t i = 0; i < l->count; i++) EXPECT(patches[places[i]] == i);
    free(keys), free(patches), free(places);
}
