/* The calls that a bundle makes between a scan and its rows of features. */
#pragma once
#include "expect.h"
#include "stages.h"

static inline edgekit_status push_to_window(edgekit_window *window, const edgekit_scan *scan, edgekit_frame *frame) {
    const edgekit_status status = edgekit_window_take(window, scan, frame);
    if (status != EDGEKIT_OK) return status;
    IN_PARTS(EDGEKIT_PARTS, edgekit_window_eventify, window);
    IN_PARTS(EDGEKIT_HALVES, edgekit_window_settle, window, frame);
    IN_PARTS(EDGEKIT_HALVES, edgekit_window_stack, window);
    return EDGEKIT_OK;
}

/* Returns the number of rows. */
static inline int32_t write_rows(const edgekit_grid *grid, const edgekit_cloud *cloud, const int32_t *slots,
                                 int32_t slot_count, float *sums, float *features, int32_t *row_slots,
                                 edgekit_frame *frame) {
    int32_t starts[EDGEKIT_PARTS + 1], count;
    EXPECT(edgekit_count_rows(cloud, slots, slots, starts, &count, frame) == EDGEKIT_OK);
    IN_PARTS(EDGEKIT_HALVES, edgekit_sum_slots, grid, cloud, slots, slot_count, sums);
    IN_PARTS(EDGEKIT_PARTS, edgekit_point_rows, grid, cloud, slots, slot_count, sums, starts, features, row_slots);
    return count;
}
