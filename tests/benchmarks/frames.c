/* Runs a bundle on one thread, and prints the seconds of each frame: frames COUNT FILE
 * For a bundle of scans, the file has each one's pose, number of points and points. Otherwise it has the inputs. */
#include <edgekit.h>
#include <edgekit_sensors.h>

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static float points[1 << 19][4];

static void check(edgekit_status status) {
    if (status == EDGEKIT_OK) return;
    fprintf(stderr, "%s\n", edgekit_status_text(status));
    exit(1);
}

static void receive(FILE *file, void *data, size_t bytes) {
    if (fread(data, bytes, 1, file) != 1) check(EDGEKIT_BAD_ARGUMENT);
}

static double now_s(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static double scan_s(edgekit_pipeline *pipeline, FILE *file, int index) {
    double pose[16];
    edgekit_scan scan = {sizeof scan, 0, points[0], points[0] + 3, sizeof points[0], pose, .t_us = 100000 * index};
    receive(file, pose, sizeof pose);
    receive(file, &scan.count, sizeof scan.count);
    receive(file, points, (size_t)scan.count * sizeof points[0]);
    edgekit_frame frame = {.struct_size = sizeof frame};
    const double start_s = now_s();
    check(edgekit_push_scan(pipeline, &scan, &frame));
    return now_s() - start_s;
}

static double tensors_s(edgekit_pipeline *pipeline, FILE *file) {
    edgekit_tensor tensor = {.struct_size = sizeof tensor};
    rewind(file);
    for (int32_t i = 0; edgekit_get_tensor(pipeline, EDGEKIT_INPUT, i, &tensor) == EDGEKIT_OK; i++)
        receive(file, tensor.data, (size_t)tensor.rows * tensor.row_bytes);
    const double start_s = now_s();
    check(edgekit_run(pipeline));
    return now_s() - start_s;
}

int main(int argc, char **argv) {
    FILE *file = argc == 3 ? fopen(argv[2], "rb") : NULL;
    if (!file) return 2;
    const edgekit_config config = {sizeof config, 1, .sensor = &edgekit_sensor_hdl64e};
    size_t bytes;
    edgekit_pipeline *pipeline;
    check(edgekit_arena_bytes(edgekit_get_bundle(), &config, &bytes));
    check(edgekit_create(edgekit_get_bundle(), &config, aligned_alloc(EDGEKIT_ALIGNMENT, bytes), bytes, &pipeline));
    for (int i = 0; i < atoi(argv[1]); i++)
        printf("%.9f\n", TAKES_SCANS ? scan_s(pipeline, file, i) : tensors_s(pipeline, file));
}
