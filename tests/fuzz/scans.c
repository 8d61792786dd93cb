/* The frame lane, with any sensor, config, scans and poses, by its calls and through the runner. The bundle is made by
 * hand: its kernels are the core's stages, from screening to decoding, without the networks between them. */
#include "bundle.h"
#include "cloud_checks.h"
#include "common.h"
#include "fake_channel.h"
#include "inputs.h"
#include "sparse.h"

enum { MOST_STEPS = 10, USUAL_POINTS = 600, PORT_ROWS = 5 };

static edgekit_window_settings window;
static edgekit_grid grid;

static edgekit_status stack(const edgekit_context *c, void *scratch, int32_t begin, int32_t end) {
    if (!c->window) return EDGEKIT_OK;
    if (!window.sweeps) return edgekit_window_screen(c->window, c->scan, c->frame);
    TRY(push_to_window(c->window, c->scan, c->frame));
    EXPECT(c->frame->points_in_window <= window.max_points && c->frame->sweeps <= window.sweeps);
    return EDGEKIT_OK;
}

static edgekit_status detect(const edgekit_context *c, void *scratch, int32_t begin, int32_t end) {
    if (!c->window || !window.sweeps) return EDGEKIT_OK;
    const edgekit_cloud *cloud = edgekit_window_cloud(c->window);
    const uint32_t stages = next();
    if (stages & 1) check_pillars(&grid, cloud, c->frame);
    if (stages & 2) check_padded_pillars(&grid, cloud, c->frame);
    if (stages & 4) check_voxels(&grid, cloud, c->frame);
    if (stages & 8) check_tiles(&grid, cloud);
    if (stages & 16) check_head(&grid, edgekit_window_to_detector(c->window));
    return chance(32) ? EDGEKIT_NOT_FINITE : EDGEKIT_OK;
}

static edgekit_status complete(const edgekit_context *c, void *scratch, int32_t begin, int32_t end) {
    if (c->window && chance(2)) check_completion(edgekit_window_screened(c->window), window.eventifier.max_points);
    return EDGEKIT_OK;
}

/* Stands for a network, whose work is split among threads and steps. */
static int32_t items(const edgekit_context *c) { return c->frame->points_in_window % 7; }

static edgekit_status split(const edgekit_context *c, void *scratch, int32_t begin, int32_t end) {
    EXPECT(0 <= begin && begin <= end && end <= items(c));
    return EDGEKIT_OK;
}

static const edgekit_kernel kernels[] = {
    {"stack", stack}, {"split", split, items}, {"detect", detect}, {"complete", complete}};
static const edgekit_step steps[] = {{"stack", 0, 1}, {"detect", 1, 3}, {"complete", 3, 4}};
static const edgekit_level levels[] = {
    {"", 1, 1}, {"a", 0.7f, 0.5f}, {"b", 0.5f, 0}, {"c", 0.4f, 0, 2}, {"d", 0.3f, 0, 1, 5}};
static const edgekit_port port = {"completed", "float32", 0, 12, PORT_ROWS, 0};
static edgekit_bundle bundle = {
    .api_version = EDGEKIT_API_VERSION,
    .kernels = kernels,
    .kernel_count = COUNT_OF(kernels),
    .count_count = 1,
    .frame_lane = {steps, COUNT_OF(steps), 100000000, levels, COUNT_OF(levels), 2},
    .ports = {&port, &port},
    .port_count = {1, 1},
    .memory_bytes = 12 * PORT_ROWS,
};

const edgekit_bundle *edgekit_get_bundle(void) { return &bundle; }

/* Within the ranges that a pipeline file allows. Without a window it is the bundle of one ONNX file. */
static void choose_model(void) {
    const int32_t points = 1 + next() % (chance(64) ? 10 * USUAL_POINTS : USUAL_POINTS);
    window = (edgekit_window_settings){
        .eventifier = {sizeof window.eventifier, next() % 3, ONE_OF(float, 0.05f, 0, 9), ONE_OF(float, 0, 0.01f),
                       points},
        .mode = next() % 4,
        .sweeps = ONE_OF(int32_t, 3, 0, 1, 2, 5, EDGEKIT_MAX_SWEEPS),
        .max_points = points + next() % (2 * points),
        .max_gap_us = ONE_OF(int64_t, 500000, 1, 1000000000000),
        .ground_z_m = ONE_OF(float, 0, -1.8f),
        .intensity_max = ONE_OF(float, 1, 255),
        .frame_yaw_deg = ONE_OF(float, 0, 90),
        .clear_older_m = ONE_OF(float, 0, 1, 30),
    };
    bundle.window = chance(16) ? NULL : &window;
    grid = (edgekit_grid){.cell_m = ONE_OF(float, 1.6f, 0.16f, 0.075f, 5), 1 + next() % 26, 1 + next() % 22};
    for (int axis = 0; axis < 3; axis++) {
        grid.max_m[axis] = axis == 2 ? 3 : grid.cell_m * (float)(axis ? grid.rows : grid.columns) / 2;
        grid.min_m[axis] = -grid.max_m[axis];
    }
    grid.feature_count = 1 + next() % EDGEKIT_FEATURES, grid.any_z = chance(2);
    for (int i = 0, first = next() % 12; i < EDGEKIT_FEATURES; i++) grid.features[i] = (first + i) % EDGEKIT_FEATURES;
}

/* Lent threads never come, so inputs repeat. The thread sanitiser's tests cover real ones. */
static edgekit_config any_config(const edgekit_sensor *sensor) {
    edgekit_config c = {sizeof c, chance(2), chance(64) ? NULL : sensor, chance(2), read_clock_ns};
    c.trace_spans = ONE_OF(int32_t, 7, -1, 100);
    if (chance(4)) c.frame_budget_ns = any_time();
    if (chance(16)) c.trace_spans = any_int(), c.priority = any_int();
    if (chance(4)) c.lends_threads = 1, c.threads = chance(8) ? any_int() : 3;
    if (chance(16)) c.struct_size = next() % sizeof c, c.threads = 1;
    return c;
}

/* In any of the ways that the API has. Whatever comes of it, the pipeline holds no scan afterwards. */
static edgekit_status run_somehow(edgekit_pipeline *p, const edgekit_scan *scan, edgekit_frame *frame) {
    const edgekit_scan *back;
    const bool offers = chance(4), steps = chance(3);
    for (int left = offers ? 1 + chance(2) : 0; left; left--) TRY(edgekit_offer_scan(p, scan, &back));
    if (!steps) return offers ? edgekit_next_frame(p, 0, &back, frame) : edgekit_push_scan(p, scan, frame);
    TRY(offers ? edgekit_begin_next_frame(p, 0, &back) : edgekit_begin_frame(p, scan));
    edgekit_status status;
    while ((status = edgekit_step_frame(p, chance(4) ? any_time() : 0, frame)) == EDGEKIT_IN_PROGRESS) {
        EXPECT(edgekit_push_scan(p, scan, &(edgekit_frame){sizeof *frame}) == EDGEKIT_WRONG_STATE);
        if (chance(16)) push_poses(p);
        if (chance(32)) EXPECT(edgekit_reset(p) == EDGEKIT_OK);
    }
    return status;
}

static void run_scan(edgekit_pipeline *p) {
    double pose[16];
    edgekit_scan scan = any_scan(&grid, window.eventifier.max_points, pose);
    void *points = (void *)scan.xyz, *fields = chance(2) ? use_fields(&scan) : NULL;
    const int32_t count = scan.count;
    spoil_scan(&scan);
    edgekit_frame frame = {.struct_size = sizeof frame};
    if (chance(32)) edgekit_push_scan(p, &scan, &(edgekit_frame){next() % sizeof frame});
    if (run_somehow(p, &scan, &frame) == EDGEKIT_OK) {
        EXPECT(frame.status != EDGEKIT_FRAME_ERROR && frame.points_over_capacity >= 0);
        EXPECT(frame.points_invalid >= 0 && frame.points_deskewed >= 0);
        EXPECT(frame.points_invalid + frame.points_deskewed <= count);
        EXPECT(isfinite(frame.height_m) && isfinite(frame.up[0] + frame.up[1] + frame.up[2]));
        for (int i = 0; i < 16; i++) EXPECT(isfinite(frame.pose[i]));
    }
    free(points), free(fields);
}

static void send_request(void) {
    replay_request request = {!bundle.window == chance(16) ? REPLAY_SCAN : REPLAY_TENSORS,
                              next() & ~REPLAY_WANTS_KERNELS};
    const edgekit_scan scan = any_scan(&grid, window.eventifier.max_points, request.pose);
    request.t_us = scan.t_us, request.points = scan.count, request.floats_per_point = (int32_t)(scan.stride_bytes / 4);
    request.poses = next() % 3, request.has_offsets = chance(2);
    send_spoilt(&request, sizeof request);
    const int32_t rows = next() % (PORT_ROWS + 1);
    if (request.kind == REPLAY_TENSORS) {
        send_spoilt(&(int32_t){rows}, sizeof rows);
        send_bytes((float[3 *PORT_ROWS]){0}, (size_t)rows * port.row_bytes);
    } else {
        for (int32_t i = 0; i < request.poses && i < 3; i++) {
            replay_pose body = {.t_us = (int64_t)(sensor_us - 50000u * i)};
            any_pose(body.pose);
            send_spoilt(&body, sizeof body);
        }
        send_bytes(scan.xyz, (size_t)scan.count * scan.stride_bytes);
        if (request.has_offsets) send_bytes(scan.xyz, (size_t)scan.count * sizeof(float));
    }
    free((void *)scan.xyz);
}

static void ask_anything(edgekit_pipeline *p) {
    edgekit_tensor tensor = {.struct_size = sizeof tensor};
    edgekit_name(&bundle, next() % 6, any_int());
    edgekit_latency_edge_ns(any_int());
    edgekit_set_rows(p, any_int(), any_int());
    edgekit_bind_tensor(p, any_int(), any_int(), NULL);
    if (edgekit_get_tensor(p, any_int(), any_int(), &tensor) == EDGEKIT_OK) EXPECT((uint32_t)tensor.rows <= PORT_ROWS);
    edgekit_get_kernel_time(p, any_int(), &(edgekit_kernel_time){0});
    edgekit_read_trace(p, &(edgekit_trace_cursor){(uint64_t)any_time()}, (edgekit_span[3]){0}, 3, &(size_t){0});
    edgekit_reset_lane(p, any_int());
    EXPECT(edgekit_get_frame_counts(p, &(edgekit_frame_counts){sizeof(edgekit_frame_counts)}) == EDGEKIT_OK);
}

/* The eventifier alone takes its settings from the caller, and its points unscreened. */
static void check_alone(const edgekit_sensor *sensor) {
    edgekit_eventifier_settings settings = window.eventifier;
    edgekit_eventifier *eventifier;
    size_t bytes;
    spoil(&settings, sizeof settings);
    if (edgekit_eventifier_bytes(sensor, &settings, &bytes) != EDGEKIT_OK || bytes > MAX_ARENA_BYTES) return;
    EXPECT(edgekit_eventifier_create(sensor, &settings, dirty_arena(1, bytes, 0xff), bytes, &eventifier) == EDGEKIT_OK);
    for (int i = 0; i < 3; i++) {
        double pose[16];
        const edgekit_scan scan = any_scan(&grid, window.eventifier.max_points, pose);
        if (edgekit_read_scan(&scan, &(edgekit_scan){0}) == EDGEKIT_OK)
            check_eventifier(eventifier, &scan, settings.max_points);
        free((void *)scan.xyz);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    take_choices(data, size);
    choose_model();
    start_clock();
    travelled_m = sensor_us = 0;
    const edgekit_sensor sensor = any_sensor();
    const edgekit_config config = any_config(&sensor);
    if (chance(8)) check_alone(&sensor);
    size_t bytes;
    edgekit_pipeline *p;
    if (edgekit_arena_bytes(&bundle, &config, &bytes) != EDGEKIT_OK || bytes > MAX_ARENA_BYTES) return 0;
    EXPECT(edgekit_create(&bundle, &config, dirty_arena(0, bytes, 0xff), bytes, &p) == EDGEKIT_OK);
    const bool has_odometry = chance(2);
    /* Only a long run fills a window of many sweeps, or climbs the ladder. */
    for (uint32_t left = window.eventifier.max_points < 16 ? next() % 80 : 1 + next() % MOST_STEPS; left; left--) {
        if (chance(8)) set_clock_step();
        if (chance(16)) ask_anything(p);
        if (has_odometry) push_poses(p);
        run_scan(p);
    }
    if (!bundle.window || chance(8)) {
        for (uint32_t requests = 1 + next() % 3; requests; requests--) send_request();
        serve_sent(serve_frames, p);
    }
    if (chance(8)) {
        EXPECT(edgekit_stop(p) == EDGEKIT_OK);
        edgekit_work(p, any_int());
        edgekit_run(p);
    }
    edgekit_destroy(p);
    EXPECT(edgekit_reset(p) == EDGEKIT_WRONG_STATE);
    return 0;
}
