/* Loads a bundle and runs its table of steps. It knows no model. Built for the baseline instruction set, so that a
 * wrong processor gets a status. */
#define _POSIX_C_SOURCE 200809L
#include "common.h"
#include "event_lane.h"
#include "pool.h"

#include <string.h>
#include <time.h>

struct edgekit_pipeline {
    edgekit_pool pool;
    const edgekit_bundle *bundle;
    edgekit_config config;
    edgekit_context context;
    event_lane *events; /* null without an event model or a camera */
};

static const char *const event_steps[EVENT_STEPS] = {"event_filter", "event_network", "event_boxes"};

static int64_t system_clock_ns(void *user) {
    (void)user;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* A caller that was built before the last fields were added leaves them at zero. */
static edgekit_status read_config(const edgekit_config *given, edgekit_config *config) {
    const size_t size = given->struct_size;
    if (size != sizeof *config && size != offsetof(edgekit_config, camera)) return EDGEKIT_BAD_STRUCT_SIZE;
    memcpy(config, given, size);
    if (!config->clock_ns) config->clock_ns = system_clock_ns;
    return config->threads < 0 || config->threads > EDGEKIT_MAX_THREADS ? EDGEKIT_BAD_ARGUMENT : EDGEKIT_OK;
}

static edgekit_status lay_out(const edgekit_bundle *bundle, const edgekit_config *given, carver *arena,
                              edgekit_pipeline *p) {
    if (!bundle || !given) return EDGEKIT_NULL_POINTER;
    *p = (edgekit_pipeline){.bundle = bundle};
    const edgekit_config *config = &p->config;
    TRY(read_config(given, &p->config));
    if (bundle->api_version != EDGEKIT_API_VERSION) return EDGEKIT_WRONG_BUNDLE;
    if (edgekit_missing_cpu_feature(bundle)) return EDGEKIT_WRONG_CPU;
    size_t window_bytes = 0, event_bytes = 0;
    if (bundle->window) TRY(edgekit_window_bytes(config->sensor, bundle->window, &window_bytes));
    if (bundle->events && (config->camera || !bundle->window))
        TRY(edgekit_event_lane_bytes(bundle->events, config, &event_bytes));

    const int32_t frame_threads = config->threads - (event_bytes && event_lane_has_thread(config));
    p->pool.threads = bundle->kernel_count ? MAX(frame_threads, 1) : 1;
    carve(arena, sizeof *p);
    p->context.counts = carve(arena, (size_t)bundle->count_count * sizeof(int32_t));
    p->context.boxes = carve(arena, (size_t)bundle->max_boxes * sizeof(edgekit_box));
    for (int direction = 0; direction < 2; direction++)
        p->context.bound[direction] = carve(arena, (size_t)bundle->port_count[direction] * sizeof(char *));
    p->context.window = bundle->window ? carve(arena, window_bytes) : NULL;
    p->context.memory = carve(arena, bundle->memory_bytes);
    for (int32_t i = 0; i < p->pool.threads; i++) p->pool.workers[i].scratch = carve(arena, bundle->scratch_bytes);
    p->events = event_bytes ? carve(arena, event_bytes) : NULL;
    return EDGEKIT_OK;
}

edgekit_status edgekit_arena_bytes(const edgekit_bundle *bundle, const edgekit_config *config, size_t *bytes) {
    if (!bytes) return EDGEKIT_NULL_POINTER;
    carver arena = {0};
    edgekit_pipeline measured;
    TRY(lay_out(bundle, config, &arena, &measured));
    *bytes = arena.used;
    return EDGEKIT_OK;
}

edgekit_status edgekit_create(const edgekit_bundle *bundle, const edgekit_config *config, void *arena, size_t bytes,
                              edgekit_pipeline **pipeline) {
    if (!pipeline) return EDGEKIT_NULL_POINTER;
    *pipeline = NULL;
    size_t needed;
    TRY(edgekit_arena_bytes(bundle, config, &needed));
    TRY(check_arena(arena, bytes, needed));
    edgekit_pipeline *p = arena;
    TRY(lay_out(bundle, config, &(carver){arena, 0}, p));
    memset(p->context.counts, 0, (size_t)bundle->count_count * sizeof(int32_t));
    memset(p->context.memory, 0, bundle->zero_bytes);
    for (int direction = 0; direction < 2; direction++)
        for (int32_t i = 0; i < bundle->port_count[direction]; i++)
            p->context.bound[direction][i] = p->context.memory + bundle->ports[direction][i].offset;
    if (bundle->window) edgekit_window_create(config->sensor, bundle->window, p->context.window);
    TRY(edgekit_pool_start(&p->pool));
    const edgekit_status status =
        p->events ? edgekit_event_lane_start(p->events, bundle->events, &p->config, bundle->frame_lane.step_count)
                  : EDGEKIT_OK;
    if (status == EDGEKIT_OK)
        *pipeline = p;
    else
        edgekit_pool_stop(&p->pool);
    return status;
}

void edgekit_destroy(edgekit_pipeline *p) {
    if (p && p->events) edgekit_event_lane_stop(p->events);
    if (p) edgekit_pool_stop(&p->pool);
}

static void call_hook(const edgekit_pipeline *p, edgekit_hook hook, int32_t step, int32_t kernel) {
    if (hook) hook(p->config.user, step, kernel);
}

static edgekit_status run_step(edgekit_pipeline *p, const edgekit_lane *lane, int32_t index) {
    const edgekit_step *step = &lane->steps[index];
    edgekit_status status = EDGEKIT_OK;
    call_hook(p, p->config.on_begin, index, -1);
    for (int32_t kernel = step->first_kernel; kernel < step->end_kernel && status == EDGEKIT_OK; kernel++) {
        call_hook(p, p->config.on_begin, index, kernel);
        status = edgekit_pool_run(&p->pool, &p->bundle->kernels[kernel], &p->context);
        call_hook(p, p->config.on_end, index, kernel);
        if (status == EDGEKIT_AGAIN) kernel = p->bundle->kernels[kernel].loop_start, status = EDGEKIT_OK;
    }
    call_hook(p, p->config.on_end, index, -1);
    return status;
}

/* Stops at an error or once a step has found the input empty. */
static edgekit_status run_lane(edgekit_pipeline *p, const edgekit_lane *lane, edgekit_frame *frame) {
    *frame = (edgekit_frame){.struct_size = sizeof *frame, .boxes = p->context.boxes};
    p->context.frame = frame;
    edgekit_status status = EDGEKIT_OK;
    const int64_t start_ns = p->config.clock_ns(p->config.user);
    edgekit_pool_wake(&p->pool);
    for (int32_t i = 0; i < lane->step_count && status == EDGEKIT_OK && frame->status == EDGEKIT_FRAME_ON_TIME; i++) {
        status = run_step(p, lane, i);
        frame->step_ns[i] = p->config.clock_ns(p->config.user) - start_ns - frame->elapsed_ns;
        frame->elapsed_ns += frame->step_ns[i];
    }
    edgekit_pool_rest(&p->pool);
    return status;
}

edgekit_status edgekit_push_scan(edgekit_pipeline *p, const edgekit_scan *scan, edgekit_frame *frame) {
    if (!p || !scan || !frame) return EDGEKIT_NULL_POINTER;
    if (frame->struct_size != sizeof *frame) return EDGEKIT_BAD_STRUCT_SIZE;
    if (!p->bundle->window) return EDGEKIT_WRONG_BUNDLE;
    const edgekit_lane *lane = &p->bundle->frame_lane;
    p->context.scan = scan;
    memset(p->context.counts, 0, (size_t)p->bundle->count_count * sizeof(int32_t));
    edgekit_status status = run_lane(p, lane, frame);
    if (status != EDGEKIT_OK) {
        frame->status = EDGEKIT_FRAME_ERROR;
        frame->box_count = 0;
    } else if (frame->status == EDGEKIT_FRAME_ON_TIME) {
        if (frame->points_over_capacity) frame->status = EDGEKIT_FRAME_DEGRADED;
        if (p->config.realtime && frame->elapsed_ns > lane->budget_ns) frame->status = EDGEKIT_FRAME_LATE;
    }
    return status;
}

edgekit_status edgekit_reset(edgekit_pipeline *p) {
    if (!p) return EDGEKIT_NULL_POINTER;
    if (p->context.window) edgekit_window_reset(p->context.window);
    if (p->events) edgekit_event_lane_reset(p->events);
    return EDGEKIT_OK;
}

static edgekit_status check_events(const edgekit_pipeline *p) {
    if (!p) return EDGEKIT_NULL_POINTER;
    return p->events ? EDGEKIT_OK : p->bundle->events ? EDGEKIT_NO_CAMERA : EDGEKIT_WRONG_BUNDLE;
}

edgekit_status edgekit_push_events(edgekit_pipeline *p, const edgekit_event *events, size_t count, int64_t arrival_ns) {
    TRY(check_events(p));
    if (count && !events) return EDGEKIT_NULL_POINTER;
    edgekit_event_lane_push(p->events, events, count, arrival_ns);
    return EDGEKIT_OK;
}

edgekit_status edgekit_event_boxes(edgekit_pipeline *p, const int64_t *t_us, edgekit_event_result *result) {
    TRY(check_events(p));
    if (!result) return EDGEKIT_NULL_POINTER;
    if (result->struct_size != sizeof *result) return EDGEKIT_BAD_STRUCT_SIZE;
    return edgekit_event_lane_boxes(p->events, t_us, result);
}

edgekit_status edgekit_get_event_counts(edgekit_pipeline *p, edgekit_event_counts *counts) {
    TRY(check_events(p));
    if (!counts) return EDGEKIT_NULL_POINTER;
    if (counts->struct_size != sizeof *counts) return EDGEKIT_BAD_STRUCT_SIZE;
    edgekit_event_lane_counts(p->events, counts);
    return EDGEKIT_OK;
}

edgekit_status edgekit_run(edgekit_pipeline *p) {
    if (!p) return EDGEKIT_NULL_POINTER;
    if (p->bundle->window || p->bundle->events) return EDGEKIT_WRONG_BUNDLE;
    edgekit_frame frame;
    return run_lane(p, &p->bundle->frame_lane, &frame);
}

static const edgekit_port *find_port(const edgekit_pipeline *p, edgekit_direction direction, int32_t index) {
    bool known = (unsigned)direction <= EDGEKIT_OUTPUT && index >= 0 && index < p->bundle->port_count[direction];
    return known ? &p->bundle->ports[direction][index] : NULL;
}

edgekit_status edgekit_get_tensor(edgekit_pipeline *p, edgekit_direction direction, int32_t index,
                                  edgekit_tensor *tensor) {
    if (!p || !tensor) return EDGEKIT_NULL_POINTER;
    if (tensor->struct_size != sizeof *tensor) return EDGEKIT_BAD_STRUCT_SIZE;
    const edgekit_port *port = find_port(p, direction, index);
    if (!port) return EDGEKIT_BAD_ARGUMENT;
    int32_t rows = port->count < 0 ? port->max_rows : p->context.counts[port->count];
    *tensor = (edgekit_tensor){sizeof *tensor,  port->name, port->dtype,   p->context.memory + port->offset,
                               port->row_bytes, rows,       port->max_rows};
    return EDGEKIT_OK;
}

edgekit_status edgekit_get_completed(edgekit_pipeline *p, const float **xyz, int32_t *count) {
    if (!p || !xyz || !count) return EDGEKIT_NULL_POINTER;
    edgekit_tensor tensor = {.struct_size = sizeof tensor};
    for (int32_t i = 0; p->bundle->window && edgekit_get_tensor(p, EDGEKIT_OUTPUT, i, &tensor) == EDGEKIT_OK; i++) {
        if (strcmp(tensor.name, "completed")) continue;
        *xyz = tensor.data;
        *count = tensor.rows;
        return EDGEKIT_OK;
    }
    return EDGEKIT_WRONG_BUNDLE;
}

edgekit_status edgekit_bind_tensor(edgekit_pipeline *p, edgekit_direction direction, int32_t index, void *data) {
    if (!p) return EDGEKIT_NULL_POINTER;
    const edgekit_port *port = find_port(p, direction, index);
    if (!port || !port->bindable) return EDGEKIT_BAD_ARGUMENT;
    p->context.bound[direction][index] = data ? data : p->context.memory + port->offset;
    return EDGEKIT_OK;
}

edgekit_status edgekit_set_rows(edgekit_pipeline *p, int32_t input, int32_t rows) {
    if (!p) return EDGEKIT_NULL_POINTER;
    const edgekit_port *port = find_port(p, EDGEKIT_INPUT, input);
    if (!port || rows < 0 || (port->count < 0 && rows != port->max_rows)) return EDGEKIT_BAD_ARGUMENT;
    if (rows > port->max_rows) return EDGEKIT_OVER_CAPACITY;
    if (port->count >= 0) p->context.counts[port->count] = rows;
    return EDGEKIT_OK;
}

const char *edgekit_name(const edgekit_bundle *bundle, edgekit_name_list list, int32_t index) {
    if (!bundle || index < 0) return NULL;
    const edgekit_lane *lane = &bundle->frame_lane;
    if (list == EDGEKIT_STEP_NAMES && index < lane->step_count) return lane->steps[index].name;
    if (list == EDGEKIT_CLASS_NAMES && index < bundle->class_count) return bundle->classes[index];
    if (list == EDGEKIT_KERNEL_NAMES && index < bundle->kernel_count) return bundle->kernels[index].name;
    if (!bundle->events) return NULL;
    if (list == EDGEKIT_STEP_NAMES && index - lane->step_count < EVENT_STEPS)
        return event_steps[index - lane->step_count];
    if (list == EDGEKIT_EVENT_CLASS_NAMES && index < bundle->events->settings.head.classes)
        return bundle->events->classes[index];
    return NULL;
}
