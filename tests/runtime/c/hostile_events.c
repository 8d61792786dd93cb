/* Random cameras, events and clocks through the event lane, and its misuse. */
#ifdef COUNT_ALLOCATIONS
#include "counted_malloc.h"
#else
static const int allocations;
#endif
#include "expect.h"

#include <edgekit.h>
#include <math.h>
#include <stdatomic.h>
#include <string.h>

enum { MOST = 70000 }; /* more than the queue holds */

static uint64_t seed = 88172645463325252u;
static edgekit_event events[MOST];
static _Atomic int64_t ticks_ns;

static uint64_t below(uint64_t end) {
    seed ^= seed << 13, seed ^= seed >> 7, seed ^= seed << 17;
    return seed % end;
}

/* Slow enough to overload the lane: a full round takes longer than the time that its events cover. */
static int64_t clock_ns(void *user) { return ticks_ns += 3000000; }

static void expect_misuse(void) {
    const edgekit_bundle *bundle = edgekit_get_bundle();
    size_t bytes;
    edgekit_camera camera = {.struct_size = sizeof camera, .width = 8, .height = 8};
    edgekit_config config = {.struct_size = sizeof config};
    EXPECT(edgekit_arena_bytes(bundle, &config, &bytes) == EDGEKIT_NO_CAMERA);
    config.camera = &camera;
    EXPECT(edgekit_arena_bytes(bundle, &config, &bytes) == EDGEKIT_OK);
    const uint16_t outside[] = {8, 0};
    const edgekit_camera bad[] = {{sizeof camera, 0, 8},
                                  {sizeof camera, 8, EDGEKIT_MAX_CAMERA_SIDE + 1},
                                  {sizeof camera, 8, 8, {1, 0, 8, 8}},
                                  {sizeof camera, 8, 8, {INT32_MIN, 0, 8, 8}},
                                  {sizeof camera, 8, 8, .hot_pixels = outside, .hot_pixel_count = 1},
                                  {sizeof camera, 8, 8, .max_rate_hz = NAN},
                                  {sizeof camera, 8, 8, .downscale = -1}};
    for (config.camera = bad; config.camera < bad + sizeof bad / sizeof *bad; config.camera++)
        EXPECT(edgekit_arena_bytes(bundle, &config, &bytes) == EDGEKIT_BAD_ARGUMENT);
    EXPECT(edgekit_push_events(NULL, events, 1, 0) == EDGEKIT_NULL_POINTER);
}

static edgekit_camera random_camera(void) {
    edgekit_camera c = {.struct_size = sizeof c, .width = 1 + below(70), .height = 1 + below(50)};
    if (below(2)) c.crop[2] = 1 + below(c.width), c.crop[3] = 1 + below(c.height), c.crop[0] = c.width - c.crop[2];
    if (below(2)) c.hot_pixel_hz = 1e5f, c.refractory_us = below(20), c.max_rate_hz = 1e6f;
    c.flip_x = below(2), c.flip_y = below(2), c.downscale = below(3);
    return c;
}

static void fill(const edgekit_camera *camera, size_t count, int64_t *t_us) {
    const int64_t wild_us[] = {INT64_MIN, INT64_MAX - 100, -5, 0, 1605537493718345};
    for (size_t i = 0; i < count; i++) {
        if (!below(5000)) *t_us = wild_us[below(5)];
        if (*t_us < INT64_MAX - 9 && *t_us > INT64_MIN) *t_us += (int64_t)below(5) - 1;
        events[i] = (edgekit_event){*t_us, below(camera->width + 1), below(camera->height + 1), (int)below(3) - 1};
    }
}

static int64_t run(int round) {
    const edgekit_camera camera = random_camera();
    const edgekit_config config = {sizeof config, .threads = 1 + round % 2, .realtime = round % 3, .clock_ns = clock_ns,
                                   .camera = &camera};
    size_t bytes;
    edgekit_pipeline *p;
    EXPECT(edgekit_arena_bytes(edgekit_get_bundle(), &config, &bytes) == EDGEKIT_OK);
    void *arena = memset(aligned_alloc(EDGEKIT_ALIGNMENT, bytes), 0xff, bytes); /* all NaN */
    EXPECT(edgekit_create(edgekit_get_bundle(), &config, arena, bytes, &p) == EDGEKIT_OK);
    const int before = allocations;
    edgekit_event_counts c = {.struct_size = sizeof c};
    edgekit_event_result result = {0};
    EXPECT(edgekit_event_boxes(p, NULL, &result) == EDGEKIT_BAD_STRUCT_SIZE);
    EXPECT(edgekit_push_events(p, NULL, 1, 0) == EDGEKIT_NULL_POINTER && edgekit_run(p) == EDGEKIT_WRONG_BUNDLE);
    result.struct_size = sizeof result;
    int64_t t_us = 0, pushed = 0;
    for (int i = 0; i < 30; i++) {
        const size_t count = i == 20 && round < 6 ? MOST : below(2) ? below(4) : below(600);
        fill(&camera, count, &t_us);
        EXPECT(edgekit_push_events(p, events, count, below(2) ? ticks_ns : 0) == EDGEKIT_OK);
        const int64_t at_us = below(2) ? INT64_MAX : t_us;
        EXPECT(edgekit_event_boxes(p, below(2) ? NULL : &at_us, &result) == EDGEKIT_OK);
        EXPECT(edgekit_get_event_counts(p, &c) == EDGEKIT_OK && c.received == (pushed += count));
        EXPECT(c.received == c.processed + c.filtered + c.shed + c.queued && (config.realtime || !c.shed));
        const edgekit_filter_counts f = c.filters;
        EXPECT(c.filtered == f.outside + f.cropped + f.hot + f.refractory + f.merged + f.thinned);
        if (!below(20)) EXPECT(edgekit_reset(p) == EDGEKIT_OK);
    }
    edgekit_destroy(p);
    EXPECT(allocations == before);
    free(arena);
    return c.shed;
}

int main(void) {
    expect_misuse();
    int64_t shed = 0;
    for (int round = 0; round < 18; round++) shed += run(round);
    EXPECT(shed > 0);
    return 0;
}
