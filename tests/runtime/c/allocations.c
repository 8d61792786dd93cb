#include "counted_malloc.h"
#include "expect.h"

#include <edgekit_sensors.h>
#include <string.h>

static float points[1 << 18][4];

int main(int argc, char **argv) {
    FILE *file = fopen(argv[argc - 1], "rb");
    EXPECT(file && allocations > 0); /* libc's own calls are seen */
    const int32_t count = (int32_t)fread(points, sizeof points[0], 1 << 18, file);

    const edgekit_config config = {.struct_size = sizeof config, .threads = 2, .sensor = &edgekit_sensor_hdl64e};
    size_t bytes;
    edgekit_pipeline *pipeline;
    EXPECT(edgekit_arena_bytes(edgekit_get_bundle(), &config, &bytes) == EDGEKIT_OK);
    void *arena = memset(aligned_alloc(EDGEKIT_ALIGNMENT, bytes), 0xff, bytes); /* it need not be cleared */
    EXPECT(edgekit_create(edgekit_get_bundle(), &config, arena, bytes, &pipeline) == EDGEKIT_OK);

    const int before = allocations;
    for (int i = 0; i < 12; i++) {
        const double pose[16] = {1, 0, 0, 0.01 * i, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1};
        const edgekit_scan scan = {sizeof scan, count, points, &points[0][3], sizeof points[0], pose, i * 100000};
        edgekit_frame frame = {.struct_size = sizeof frame};
        EXPECT(edgekit_push_scan(pipeline, &scan, &frame) == EDGEKIT_OK && frame.box_count > 0);
    }
    EXPECT(edgekit_reset(pipeline) == EDGEKIT_OK);
    edgekit_destroy(pipeline);
    EXPECT(allocations == before);
    return 0;
}
