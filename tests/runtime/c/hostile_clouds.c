/* Drives the core's stages with seeded hostile scans. */
#define _POSIX_C_SOURCE 200809L
#include "cloud_checks.h"

enum { COLUMNS = 48, ROWS = 37, SCAN_CAPACITY = 2001, WINDOW_CAPACITY = 3003, SCANS = 60 };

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
        edgekit_scan scan = make_scan(kind, &grid, SCAN_CAPACITY);
        scan.pose = next() % 16 ? pose : NULL;
        scan.t_us = next() % 16 ? i * 100000 : next() % 2 ? INT64_MAX : INT64_MIN;
        check_eventifier(eventifier, &scan, SCAN_CAPACITY);

        edgekit_frame frame = {.struct_size = sizeof frame};
        EXPECT(push_to_window(window, &scan, &frame) == EDGEKIT_OK && frame.points_in_window <= WINDOW_CAPACITY);
        EXPECT(kind != EMPTY || frame.status == EDGEKIT_FRAME_EMPTY_INPUT);
        EXPECT(kind != OVER_CAPACITY || frame.points_over_capacity >= scan.count - SCAN_CAPACITY);
        grid.feature_count = 1 + next() % EDGEKIT_FEATURES;
        check_pillars(&grid, edgekit_window_cloud(window), &frame);
        grid.any_z = next() % 2;
        check_padded_pillars(&grid, edgekit_window_cloud(window), &frame);
        boxes += check_head(&grid, edgekit_window_to_detector(window));
        check_completion(edgekit_window_screened(window), SCAN_CAPACITY);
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
