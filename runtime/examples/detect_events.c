/* Prints the boxes in the EVT3 bytes of a 1280x720 camera, as they come: detect_events < stream */
#include <edgekit.h>
#include <edgekit_sensors.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { CHUNK_BYTES = 1 << 14, MAX_EVENTS = 1 << 12 };

static void check(edgekit_status status) {
    if (status == EDGEKIT_OK) return;
    fprintf(stderr, "%s\n", edgekit_status_text(status));
    exit(1);
}

static void push_bytes(edgekit_pipeline *pipeline, edgekit_evt_decoder *decoder, const char *data, size_t bytes) {
    static edgekit_event events[MAX_EVENTS];
    for (size_t used, count = MAX_EVENTS; count == MAX_EVENTS; data += used, bytes -= used) {
        check(edgekit_evt_decode(decoder, data, bytes, &used, events, MAX_EVENTS, &count));
        check(edgekit_push_events(pipeline, events, count, 0));
    }
}

int main(void) {
    /* On a live camera, add .realtime = 1: the pipeline then sheds events rather than fall behind. */
    const edgekit_bundle *bundle = edgekit_get_bundle();
    const edgekit_config config = {.struct_size = sizeof config, .camera = &edgekit_camera_gen4};
    size_t bytes;
    check(edgekit_arena_bytes(bundle, &config, &bytes));
    void *arena = aligned_alloc(EDGEKIT_ALIGNMENT, bytes);
    edgekit_pipeline *pipeline;
    check(edgekit_create(bundle, &config, arena, bytes, &pipeline));
    edgekit_evt_decoder decoder = {.struct_size = sizeof decoder};
    check(edgekit_evt_init(&decoder, EDGEKIT_EVT3));

    static char chunk[CHUNK_BYTES];
    while ((bytes = fread(chunk, 1, sizeof chunk, stdin))) {
        push_bytes(pipeline, &decoder, chunk, bytes);
        edgekit_event_result result = {.struct_size = sizeof result};
        check(edgekit_event_boxes(pipeline, NULL, &result));
        for (const edgekit_event_box *box = result.boxes; box < result.boxes + result.box_count; box++)
            printf("%" PRId64 " %s %f  %f %f %f %f\n", result.t_us,
                   edgekit_name(bundle, EDGEKIT_EVENT_CLASS_NAMES, box->label), box->score, box->xywh[0], box->xywh[1],
                   box->xywh[2], box->xywh[3]);
    }

    edgekit_destroy(pipeline);
    free(arena);
    return 0;
}
