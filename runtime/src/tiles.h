/* Which cells of a sparse tensor need computing, and where their rows are. A mask has one byte a cell. */
#ifndef EDGEKIT_TILES_H
#define EDGEKIT_TILES_H

#include "edgekit.h"

/* Along one axis, output o reads inputs (o / upscale) * stride + tap * dilation - pad. */
typedef struct {
    int32_t inputs, outputs, kernel, stride, dilation, pad, upscale;
} edgekit_axis;

typedef struct {
    edgekit_axis y, x;
} edgekit_reach;

typedef struct {
    int32_t rows, columns, tile_rows, tile_columns;
    int32_t background_columns, background_rows;
} edgekit_tiles;

edgekit_status edgekit_mark_cells(const int32_t *cells, int32_t count, uint8_t *mask, int32_t size);
/* Marks the outputs that read a marked input, besides those marked in `also`, which may be null. */
edgekit_status edgekit_spread(const edgekit_reach *reach, const uint8_t *inputs, const uint8_t *also, uint8_t *outputs,
                              uint8_t *line);
/* Marks the inputs that a marked output reads. */
edgekit_status edgekit_demand(const edgekit_reach *reach, const uint8_t *outputs, uint8_t *inputs);
/* Lists the tiles that hold a mark and gives their cells rows after the background's. Any other cell gets the
 * background row of its row's and column's class. */
edgekit_status edgekit_place_tiles(const edgekit_tiles *tiles, const uint8_t *mask, const int32_t *row_classes,
                                   const int32_t *column_classes, int32_t *cell_rows, int32_t *units, int32_t *count,
                                   uint8_t *line);
/* Writes `size` floats, and then `repeats` more copies of them. */
edgekit_status edgekit_write_background(float *rows, const float *background, int32_t size, int32_t repeats);
edgekit_status edgekit_check_indices(const int32_t *any_outside);

/* In a trial of precisions, a layer's two forms each have a count of 1 or 0. */
static inline edgekit_status edgekit_read_switch(const int32_t *switches, int32_t layer, int32_t *off, int32_t *on) {
    *on = switches[layer] != 0;
    *off = !*on;
    return EDGEKIT_OK;
}

enum { PAIR_TILE = 256 }; /* as in the gather-GEMM template */

/* Regroups a map of (count, taps), in the parts of stages.h: for each tile of rows and each tap, the pairs
 * source * PAIR_TILE + row in the tile. For each tile, `starts` has each tap's first pair and then their end. An index
 * counts as in ONNX, over the sources and one more row that stands for "none". */
edgekit_status edgekit_list_pairs(const int32_t *map, int32_t count, int32_t taps, int32_t sources, int32_t *pairs,
                                  int32_t *starts, int32_t begin, int32_t end);
edgekit_status edgekit_count_pairs(const int32_t *starts, int32_t count, int32_t taps, int32_t *pair_count);

#endif
