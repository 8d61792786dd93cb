/* Voxels, and the index maps that a sparse network takes as inputs. Not a public interface.
 *
 * A level is a sorted list of cells and a table that finds a cell's place in that list. In a map, -1 is "none". */
#ifndef EDGEKIT_VOXEL_STAGES_H
#define EDGEKIT_VOXEL_STAGES_H

#include "stages.h"

/* declarations */

enum { EDGEKIT_MAX_KERNEL_LAYERS = 56, EDGEKIT_MAX_LATTICE_SIDE = 4096 };

/* A cell's index is (y * size[0] + x) * size[2] + z. */
typedef struct {
    int32_t size[3];
    int32_t capacity; /* past it, the voxels nearest to the sensor stay */
    float sensor[2];  /* in cells */
} edgekit_lattice;

/* Along each axis, coarse voxel o reads the fine ones at o * stride + tap - pad. The two lattices may be the same. */
typedef struct {
    edgekit_lattice fine, coarse;
    int32_t kernel[3], stride[3], pad[3];
} edgekit_stencil;

size_t edgekit_table_words(const edgekit_lattice *lattice);

/* A level is marked and then listed, both in halves. The first is marked from each point's cell, and each next one has
 * the coarse voxels that read a fine one. */
edgekit_status edgekit_mark_points(const edgekit_lattice *lattice, const edgekit_cloud *cloud,
                                   const int32_t *point_cells, uint64_t *table, int32_t begin, int32_t end);
edgekit_status edgekit_mark_coarser(const edgekit_stencil *stencil, const int32_t *fine_cells, int32_t fine_count,
                                    uint64_t *table, int32_t begin, int32_t end);
/* Dropped voxels are counted, unless `frame` is null. */
edgekit_status edgekit_list_voxels(const edgekit_lattice *lattice, uint64_t *table, int32_t *cells, int32_t *count,
                                   edgekit_frame *frame, int32_t begin, int32_t end);
/* A point's slot is its voxel. Those of dropped voxels are counted. */
edgekit_status edgekit_find_slots(const edgekit_lattice *lattice, const edgekit_cloud *cloud,
                                  const int32_t *point_cells, const uint64_t *table, int32_t *slots,
                                  edgekit_frame *frame, int32_t begin, int32_t end);
/* In halves: the mean of each voxel's rows. `weights` has a float for each voxel, and `slots` EDGEKIT_SLACK. */
edgekit_status edgekit_voxel_means(const float *rows, const int32_t *slots, int32_t row_count, int32_t width,
                                   int32_t count, float *weights, float *means, int32_t begin, int32_t end);
/* For each coarse voxel, the fine one at each tap. Taps run over z, then y, then x, with x fastest. */
edgekit_status edgekit_neighbours(const edgekit_stencil *stencil, const uint64_t *fine_table, const int32_t *cells,
                                  int32_t count, int32_t *map, int32_t begin, int32_t end);
/* Turns a map whose taps do not overlap around: for each fine voxel, the coarse one that reads it. */
edgekit_status edgekit_parents(const int32_t *map, int32_t count, int32_t taps, int32_t fine_count, int32_t *parents);

typedef enum { EDGEKIT_Z_ORDER, EDGEKIT_Z_ORDER_SWAPPED, EDGEKIT_HILBERT, EDGEKIT_HILBERT_SWAPPED } edgekit_curve;

/* Cuts the voxels, in the curve's order, into patches. A short last one is filled up with the end of the one before,
 * or with -1 if it is the only one. `places` gives each voxel's own place in `patches`. `keys` has two a voxel. */
edgekit_status edgekit_serialise(const edgekit_lattice *lattice, edgekit_curve curve, int32_t patch,
                                 const int32_t *cells, int32_t count, uint64_t *keys, int32_t *patches,
                                 int32_t *patch_count, int32_t *places);

/* end of declarations */

typedef struct {
    int32_t x, y, z;
} voxel;

static inline voxel voxel_at(const edgekit_lattice *lattice, int32_t cell) {
    const uint32_t layers = (uint32_t)lattice->size[2], columns = (uint32_t)lattice->size[0];
    const uint32_t column = (uint32_t)cell / layers;
    return (voxel){(int32_t)(column % columns), (int32_t)(column / columns), (int32_t)((uint32_t)cell % layers)};
}

#endif
