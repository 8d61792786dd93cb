/* Drives the core's stages with seeded hostile input. Each buffer is exactly as large as its contract says, so that
 * the address sanitiser sees any access past it. */
#define _POSIX_C_SOURCE 200809L
#include "completion_stages.h"
#include "hostile.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { COLUMNS = 48, ROWS = 37, CELLS = COLUMNS * ROWS, SCAN_CAPACITY = 2001, WINDOW_CAPACITY = 3003, SCANS = 60 };
enum { ORDINARY, SPECIAL, RANDOM_BITS, EDGES, ONE_A_CELL, ONE_SPOT, OVER_CAPACITY, EMPTY, KINDS };

static float special(void) {
    const float values[] = {NAN, INFINITY, -INFINITY, FLT_MAX, -FLT_MAX, 1e30f, 999999, 1e-42f, 0, -0.0f, 1, -7};
    return values[next() % (sizeof values / sizeof *values)];
}

static float next_to(float edge) { return nextafterf(edge, edge + (float)(next() % 3) - 1); }

static float coordinate(int kind, const edgekit_grid *grid, int32_t point, int axis) {
    const float low = grid->min_m[axis], high = grid->max_m[axis];
    if (kind == SPECIAL && next() % 2) return special();
    if (kind == EDGES && next() % 4) return next_to(next() % 2 ? low : high);
    if (kind == ONE_A_CELL && axis < 2) return low + ((axis ? point / COLUMNS : point % COLUMNS) + 0.5f) * grid->cell_m;
    if (kind == ONE_SPOT) return axis == 2;
    float value = uniform(low - 5, high + 5);
    if (kind == RANDOM_BITS) memcpy(&value, &(uint32_t){next()}, sizeof value);
    return value;
}

/* The caller frees xyz. */
static edgekit_scan make_scan(int kind, const edgekit_grid *grid) {
    const int32_t usual = next() % 4 ? (int32_t)(next() % (SCAN_CAPACITY + 1)) : SCAN_CAPACITY;
    const int32_t count = kind == EMPTY ? 0 : kind == ONE_A_CELL ? CELLS : kind == OVER_CAPACITY ? 9001 : usual;
    const int width = 3 + (int)(next() % 3);
    float *points = exactly((size_t)count * width, sizeof(float));
    for (int32_t i = 0; i < count; i++)
        for (int axis = 0; axis < width; axis++)
            points[i * width + axis] = axis < 3 ? coordinate(kind, grid, i, axis) : special();
    return (edgekit_scan){sizeof(edgekit_scan), count, points, width > 3 ? points + 3 : NULL, width * sizeof(float)};
}

static void check_eventifier(edgekit_eventifier *eventifier, const edgekit_scan *scan) {
    const size_t count = (size_t)scan->count;
    edgekit_point_events events = {sizeof events, exactly(count, 1), exactly(count, 4), exactly(count, 4)};
    const edgekit_status status = edgekit_eventifier_push(eventifier, scan, &events);
    EXPECT(status == (scan->count > SCAN_CAPACITY ? EDGEKIT_OVER_CAPACITY : EDGEKIT_OK));
    if (status == EDGEKIT_OK) {
        EXPECT(events.count + events.invalid <= scan->count);
        for (int32_t i = 0; i < events.count; i++) EXPECT(events.mask[events.indices[i]] == 1);
        for (int32_t i = 0; i < scan->count; i++) EXPECT(isfinite(events.deviation[i]));
    }
    free(events.mask), free(events.deviation), free(events.indices);
}

static void check_pillars(const edgekit_grid *grid, const edgekit_cloud *cloud, edgekit_frame *frame) {
    const size_t rows = (size_t)cloud->count + EDGEKIT_SLACK;
    float *sums = exactly(CELLS + 1, 4 * sizeof(float)), *features = exactly(rows * grid->feature_count, sizeof(float));
    int32_t *cells = exactly(rows, sizeof(int32_t)), count;
    EXPECT(edgekit_point_rows(grid, cloud, NULL, CELLS, sums, features, cells, &count, frame) == EDGEKIT_OK &&
           count <= cloud->count);
    for (int32_t i = 0; i < count; i++) EXPECT(cells[i] >= 0 && cells[i] < CELLS);
    for (int32_t i = 0; i < count * grid->feature_count; i++) EXPECT(isfinite(features[i]));
    free(sums), free(features), free(cells);
}

static void check_padded_pillars(const edgekit_grid *grid, const edgekit_cloud *cloud, edgekit_frame *frame) {
    const int32_t most = 1 + (int32_t)(next() % 20);
    const size_t points = (size_t)cloud->count + EDGEKIT_SLACK,
                 rows = points + (cloud->count < CELLS ? cloud->count : CELLS);
    int32_t *slots = exactly(points, 4), *capped = exactly(points, 4), *cells = exactly(rows, 4), count;
    float *sums = exactly(4 * (CELLS + 1), 4), *features = exactly(rows * grid->feature_count, 4);
    uint8_t *taken = exactly(CELLS, 1);
    EXPECT(edgekit_locate(grid, cloud, slots) == EDGEKIT_OK);
    EXPECT(edgekit_cap_points(cloud, slots, CELLS, most, taken, capped) == EDGEKIT_OK);
    EXPECT(edgekit_padded_point_rows(grid, cloud, capped, CELLS, taken, most, sums, features, cells, &count, frame) ==
           EDGEKIT_OK);
    for (int32_t cell = 0; cell < CELLS; cell++) count -= taken[cell] + (taken[cell] && taken[cell] < most);
    EXPECT(count == 0);
    free(slots), free(capped), free(cells), free(sums), free(features), free(taken);
}

/* Returns the number of boxes. */
static int32_t check_head(const double *to_detector) {
    edgekit_head head = {COLUMNS, ROWS, 1, 2, {-38, -29}, 1.6f, -2, next() % 2, 101, 33, 0.1f, 10 + next() % 2 * 2};
    head.no_velocity = next() % 2, head.best_class_only = next() % 2, head.circle_m2 = (float)(next() % 2);
    head.channels -= 2 * head.no_velocity;
    const int mode = next() % 6;
    float *logits = exactly(head.classes * CELLS + EDGEKIT_SLACK, sizeof(float));
    for (int i = 0; i < head.classes * CELLS; i++) logits[i] = mode == 0 ? -9 : mode == 1 ? FLT_MAX : uniform(-9, 2);
    if (mode == 2) logits[next() % (head.classes * CELLS)] = NAN;
    uint64_t *keys = exactly(head.max_candidates, sizeof(uint64_t));
    int32_t *cells = exactly(head.max_candidates, sizeof(int32_t)), count, box_count = 0;
    EXPECT(edgekit_select(&head, logits, keys, cells, &count) == (mode == 2 ? EDGEKIT_NOT_FINITE : EDGEKIT_OK));
    for (int32_t i = 0; i < count; i++) EXPECT(cells[i] >= 0 && cells[i] < CELLS);

    float *rows = exactly((size_t)count * head.channels, sizeof(float));
    for (int32_t i = 0; i < count * head.channels; i++)
        rows[i] = mode == 3 && next() % 50 == 0 ? special() : mode == 4 ? uniform(-80, 80) : uniform(-2, 2);
    edgekit_box *boxes = exactly(head.max_boxes, sizeof(edgekit_box));
    const edgekit_status status = edgekit_decode(&head, keys, rows, count, to_detector, boxes, &box_count);
    EXPECT(status == EDGEKIT_OK || (mode == 3 && status == EDGEKIT_NOT_FINITE));
    for (int32_t i = 0; i < box_count; i++) EXPECT(isfinite(boxes[i].center[0]) && isfinite(boxes[i].yaw));
    free(logits), free(keys), free(cells), free(rows), free(boxes);
    return box_count;
}

static void check_completion(const edgekit_screened *scan) {
    const int32_t inputs = 2 + (int32_t)(next() % (next() % 2 ? 40 : 1500)), queries = 1 + (int32_t)(next() % 200);
    const edgekit_completion settings = {{next() % 2 * 3.5f, next() % 2 ? 50 : 1000},
                                         next() % 2,
                                         inputs,
                                         queries,
                                         1 + next() % 3,
                                         next() % 2,
                                         next() % 2,
                                         -1.7f,
                                         next()};
    void *scratch = exactly(edgekit_sample_bytes(settings.sampler, scan->count), 1);
    float *sampled = exactly(3 * (size_t)inputs, sizeof(float));
    edgekit_frame frame = {.struct_size = sizeof frame};
    EXPECT(edgekit_sample_bytes(settings.sampler, scan->count) <=
           edgekit_sample_bytes(settings.sampler, SCAN_CAPACITY));
    EXPECT(edgekit_sample(&settings, scan, scratch, sampled, &frame) == EDGEKIT_OK);
    EXPECT((frame.status == EDGEKIT_FRAME_EMPTY_INPUT) == !frame.points_in_range);
    if (frame.points_in_range) {
        const size_t rows = (size_t)queries + EDGEKIT_SLACK, total = (size_t)queries * settings.points_per_query;
        int32_t *seeds = exactly(rows, 4), *references = exactly((size_t)queries * EDGEKIT_REFERENCE_LEVELS, 4), count;
        float *noise = exactly(3 * rows, 4), *moved = exactly(3 * total, 4);
        float *kept = exactly(3 * (total + EDGEKIT_SLACK), 4);
        EXPECT(edgekit_draw_queries(&settings, 1, seeds, noise, references, &count) == EDGEKIT_OK && count == queries);
        for (size_t i = 0; i < 3 * total; i++)
            moved[i] = sampled[3 * seeds[i / 3 % queries] + i % 3] + noise[i % queries];
        const float odd = moved[next() % (3 * total)] = special();
        const edgekit_status status = edgekit_keep_completed(&settings, scan, sampled, moved, queries, kept, &count);
        EXPECT(status == (isfinite(odd) ? EDGEKIT_OK : EDGEKIT_NOT_FINITE) && (size_t)count <= total);
        for (int32_t i = 0; i < 3 * count; i++) EXPECT(fabsf(kept[i]) < settings.range_m[1]);
        free(seeds), free(references), free(noise), free(moved), free(kept);
    }
    free(scratch), free(sampled);
}

static int32_t drive(edgekit_surface_model model, edgekit_sweep_mode mode) {
    /* Without a measured height, points made on the range's edges stay there. */
    const edgekit_sensor sensor = {sizeof sensor, 1 + next() % 20, 2 + next() % 99, {-25, 15}, 1, next() % 2 ? NAN : 0};
    const edgekit_eventifier_settings thinning = {sizeof thinning, model, 0.05f, 0.001f, SCAN_CAPACITY};
    const edgekit_window_settings settings = {thinning, mode, 1 + next() % 5,    WINDOW_CAPACITY, 500000, 0,
                                              1,        0,    next() % 2 * 30.0f};
    edgekit_grid grid = {{-38.4f, -29.6f, -3}, {38.4f, 29.6f, 3}, 1.6f, COLUMNS, ROWS, 1};
    for (int f = 0; f < EDGEKIT_FEATURES; f++) grid.features[f] = (edgekit_feature)((f + 7 * mode) % EDGEKIT_FEATURES);

    size_t bytes;
    edgekit_eventifier *eventifier;
    EXPECT(edgekit_eventifier_bytes(&sensor, &thinning, &bytes) == EDGEKIT_OK);
    void *eventifier_arena = exactly(bytes, 1);
    EXPECT(edgekit_eventifier_create(&sensor, &thinning, eventifier_arena, bytes, &eventifier) == EDGEKIT_OK);
    EXPECT(edgekit_window_bytes(&sensor, &settings, &bytes) == EDGEKIT_OK);
    void *window_arena = exactly(bytes, 1);
    edgekit_window *window = edgekit_window_create(&sensor, &settings, window_arena);

    int32_t boxes = 0;
    for (int i = 0; i < SCANS; i++) {
        const int kind = next() % KINDS;
        const double yaw = uniform(-0.1f, 0.1f), x = next() % 16 ? i : next() % 2 ? 5e6 : 9e11;
        const double pose[16] = {cos(yaw), -sin(yaw), 0, x, sin(yaw), cos(yaw), 0, 0, 0, 0, 1, 0, 0, 0, 0, 1};
        edgekit_scan scan = make_scan(kind, &grid);
        scan.pose = next() % 16 ? pose : NULL;
        scan.t_us = next() % 16 ? i * 100000 : next() % 2 ? INT64_MAX : INT64_MIN;
        check_eventifier(eventifier, &scan);

        edgekit_frame frame = {.struct_size = sizeof frame};
        EXPECT(edgekit_window_take(window, &scan, &frame) == EDGEKIT_OK);
        EXPECT(edgekit_window_eventify(window, &scan, &frame) == EDGEKIT_OK);
        EXPECT(edgekit_window_stack(window, &frame) == EDGEKIT_OK && frame.points_in_window <= WINDOW_CAPACITY);
        EXPECT(kind != EMPTY || frame.status == EDGEKIT_FRAME_EMPTY_INPUT);
        EXPECT(kind != OVER_CAPACITY || frame.points_over_capacity >= scan.count - SCAN_CAPACITY);
        grid.feature_count = 1 + next() % EDGEKIT_FEATURES;
        check_pillars(&grid, edgekit_window_cloud(window), &frame);
        grid.any_z = next() % 2;
        check_padded_pillars(&grid, edgekit_window_cloud(window), &frame);
        boxes += check_head(edgekit_window_to_detector(window));
        check_completion(edgekit_window_screened(window));
        free((void *)scan.xyz);
    }
    free(eventifier_arena), free(window_arena);
    return boxes;
}

int main(int argc, char **argv) {
    state = strtoull(argv[argc - 1], NULL, 10);
    for (int model = EDGEKIT_MODEL_POINT; model <= EDGEKIT_MODEL_PLANE; model++)
        for (int mode = EDGEKIT_ALL_FULL; mode <= EDGEKIT_ALL_RANDOM; mode++) EXPECT(drive(model, mode) > 0);
    return 0;
}
