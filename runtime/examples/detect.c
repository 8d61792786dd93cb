/* Prints the boxes in one KITTI scan: detect 000000.bin */
#include <edgekit.h>
#include <edgekit_sensors.h>

#include <stdio.h>
#include <stdlib.h>

enum { MAX_POINTS = 1 << 19 };

static float points[MAX_POINTS][4]; /* x, y, z, intensity */

static void check(edgekit_status status) {
    if (status == EDGEKIT_OK) return;
    fprintf(stderr, "%s\n", edgekit_status_text(status));
    exit(1);
}

int main(int argc, char **argv) {
    FILE *file = argc == 2 ? fopen(argv[1], "rb") : NULL;
    if (!file) {
        fprintf(stderr, "usage: %s SCAN.bin\n", argv[0]);
        return 2;
    }
    const size_t count = fread(points, sizeof points[0], MAX_POINTS, file);
    if (fgetc(file) != EOF) check(EDGEKIT_OVER_CAPACITY);
    fclose(file);

    /* Once: the arena is all the memory that the pipeline will use. */
    const edgekit_bundle *bundle = edgekit_get_bundle();
    const edgekit_config config = {.struct_size = sizeof config, .sensor = &edgekit_sensor_hdl64e};
    size_t bytes;
    check(edgekit_arena_bytes(bundle, &config, &bytes));
    void *arena = aligned_alloc(EDGEKIT_ALIGNMENT, bytes);
    edgekit_pipeline *pipeline;
    check(edgekit_create(bundle, &config, arena, bytes, &pipeline));

    /* For each scan. With .pose and .t_us, the detector sees earlier sweeps too. */
    const edgekit_scan scan = {
        .struct_size = sizeof scan,
        .count = (int32_t)count,
        .xyz = &points[0][0],
        .intensity = &points[0][3],
        .stride_bytes = sizeof points[0],
    };
    edgekit_frame frame = {.struct_size = sizeof frame};
    check(edgekit_push_scan(pipeline, &scan, &frame));
    for (const edgekit_box *box = frame.boxes; box < frame.boxes + frame.box_count; box++)
        printf("%s %f  %f %f %f  %f %f %f  %f\n", edgekit_name(bundle, EDGEKIT_CLASS_NAMES, box->label), box->score,
               box->center[0], box->center[1], box->center[2], box->size[0], box->size[1], box->size[2], box->yaw);

    edgekit_destroy(pipeline);
    free(arena);
    return 0;
}
