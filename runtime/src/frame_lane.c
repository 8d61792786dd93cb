/* Runs a bundle's table of steps under the frame budget. It knows no model. */
#define _POSIX_C_SOURCE 200809L
#include "pipeline.h"

#include <string.h>
#include <time.h>

enum { NS_PER_S = 1000000000 };
#define MAX_WAIT_NS ((int64_t)86400 * NS_PER_S)
/* Optional steps stop this share of the budget early, for a time slice that another program may take. */
#define RESERVE_SHARE 0.1

typedef struct {
    edgekit_pipeline *p;
    int64_t now_ns;     /* as last read */
    int64_t stop_ns;    /* optional steps must end by then */
    int64_t longest_ns; /* of this frame's kernels so far */
    bool gave_up;
} run;

static int64_t read_clock(const edgekit_pipeline *p) { return p->config.clock_ns(p->config.user); }

static void call_hook(const edgekit_pipeline *p, edgekit_hook hook, int32_t step, int32_t kernel) {
    if (hook) hook(p->config.user, step, kernel);
}

/* Half as long again as last time. One that has never run is taken to be as long as the longest so far. */
static bool has_time_for(const run *r, int32_t kernel) {
    kernel_times *times = &r->p->kernels[kernel];
    if (r->now_ns + (times->calls ? times->last_ns * 3 / 2 : r->longest_ns) <= r->stop_ns) return true;
    times->last_ns -= times->last_ns / 8; /* or one stall inside it would keep it from ever running again */
    return false;
}

static edgekit_status run_kernel(run *r, int32_t step, int32_t index) {
    edgekit_pipeline *p = r->p;
    const edgekit_kernel *kernel = &p->bundle->kernels[index];
    const bool timed = p->trace.capacity || r->stop_ns < INT64_MAX;
    call_hook(p, p->config.on_begin, step, index);
    const int64_t begin_ns = timed && (p->config.on_begin || p->config.on_end) ? read_clock(p) : r->now_ns;
    const edgekit_status status = edgekit_pool_run(&p->pool, kernel, &p->context);
    if (timed) {
        kernel_times *times = &p->kernels[index];
        r->now_ns = read_clock(p);
        r->longest_ns = MAX(r->longest_ns, r->now_ns - begin_ns);
        atomic_store_explicit(&times->last_ns, r->now_ns - begin_ns, memory_order_relaxed);
        count_up(&times->calls, 1);
        count_up(&times->total_ns, r->now_ns - begin_ns);
        if (kernel->multiplies) count_up(&times->multiplies, kernel->multiplies(&p->context));
        edgekit_trace(&p->trace, step, index, begin_ns, r->now_ns);
    }
    call_hook(p, p->config.on_end, step, index);
    return status;
}

static edgekit_status run_step(run *r, int32_t index, bool optional) {
    edgekit_pipeline *p = r->p;
    const edgekit_step *step = &p->bundle->frame_lane.steps[index];
    const int64_t begin_ns = r->now_ns;
    edgekit_status status = EDGEKIT_OK;
    call_hook(p, p->config.on_begin, index, -1);
    for (int32_t kernel = step->first_kernel; kernel < step->end_kernel && status == EDGEKIT_OK; kernel++) {
        if ((r->gave_up = optional && !has_time_for(r, kernel))) break;
        status = run_kernel(r, index, kernel);
        if (status == EDGEKIT_AGAIN) kernel = p->bundle->kernels[kernel].loop_start, status = EDGEKIT_OK;
    }
    call_hook(p, p->config.on_end, index, -1);
    r->now_ns = read_clock(p);
    p->context.frame->elapsed_ns += p->context.frame->step_ns[index] = r->now_ns - begin_ns;
    count_up(&p->counters.step_ns[index], r->now_ns - begin_ns);
    edgekit_trace(&p->trace, index, -1, begin_ns, r->now_ns);
    return status;
}

/* Stops at an error, once a step has found the input empty, or when an optional step would miss the deadline. */
static edgekit_status run_steps(run *r, edgekit_frame *frame) {
    edgekit_pipeline *p = r->p;
    const edgekit_lane *lane = &p->bundle->frame_lane;
    p->context.frame = frame;
    p->context.level = &lane->levels[frame->level];
    const int32_t end = p->context.level->optional_share > 0 ? lane->step_count : lane->first_optional_step;
    edgekit_status status = EDGEKIT_OK;
    edgekit_pool_wake(&p->pool);
    for (int32_t i = 0; i < end && status == EDGEKIT_OK && frame->status == EDGEKIT_FRAME_ON_TIME && !r->gave_up; i++)
        status = run_step(r, i, i >= lane->first_optional_step && r->stop_ns < INT64_MAX);
    edgekit_pool_rest(&p->pool);
    return status;
}

edgekit_status edgekit_run(edgekit_pipeline *p) {
    if (!p) return EDGEKIT_NULL_POINTER;
    if (p->bundle->window || p->bundle->events) return EDGEKIT_WRONG_BUNDLE;
    return run_steps(&(run){p, read_clock(p), INT64_MAX}, &(edgekit_frame){0});
}

static void count_frame(frame_counters *counters, const edgekit_frame *frame, int64_t now_ns) {
    counters->statuses[frame->status]++;
    count_up(&counters->levels[frame->level], 1);
    count_up(&counters->restarts[frame->restart], 1);
    count_up(&counters->ages[latency_bin(frame->age_ns)], 1);
    counters->max_age_ns = MAX(counters->max_age_ns, frame->age_ns);
    counters->last_result_ns = now_ns;
}

static edgekit_status run_frame(edgekit_pipeline *p, const edgekit_scan *scan, int64_t arrival_ns,
                                edgekit_frame *frame) {
    const edgekit_lane *lane = &p->bundle->frame_lane;
    const int64_t budget_ns = p->config.frame_budget_ns;
    run r = {p, read_clock(p), INT64_MAX};
    if (arrival_ns <= 0 || arrival_ns > r.now_ns) arrival_ns = r.now_ns;
    if (p->config.realtime) {
        frame->level = edgekit_ladder_choose(&p->ladder, r.now_ns - arrival_ns);
        frame->expected_ns = edgekit_ladder_expected_ns(&p->ladder, frame->level);
        if (lane->first_optional_step < lane->step_count)
            r.stop_ns = arrival_ns + (int64_t)((1 - RESERVE_SHARE) * (double)budget_ns);
    }
    const bool hurried = r.now_ns - arrival_ns > (int64_t)(RESERVE_SHARE * (double)budget_ns);
    p->context.scan = scan;
    memset(p->context.counts, 0, (size_t)p->bundle->count_count * sizeof(int32_t));
    edgekit_window_limit(p->context.window, lane->levels[frame->level].sweeps, lane->levels[frame->level].range_m);
    const edgekit_status status = run_steps(&r, frame);
    frame->age_ns = r.now_ns - arrival_ns;

    if (status != EDGEKIT_OK) {
        frame->status = EDGEKIT_FRAME_ERROR;
        frame->box_count = 0;
    } else if (frame->status == EDGEKIT_FRAME_ON_TIME) {
        /* A frame that gave up would have taken its whole budget or more, unless a wait was the cause. */
        if (p->config.realtime && !(r.gave_up && hurried))
            edgekit_ladder_observe(&p->ladder, frame->level, MAX(frame->elapsed_ns, r.gave_up ? budget_ns : 0));
        while (r.gave_up && lane->levels[frame->level].optional_share > 0) frame->level++;
        if (frame->level || frame->points_over_capacity) frame->status = EDGEKIT_FRAME_DEGRADED;
        if (p->config.realtime && frame->age_ns > budget_ns) frame->status = EDGEKIT_FRAME_LATE;
    }
    count_frame(&p->counters, frame, r.now_ns);
    return status;
}

/* A caller that was built before the last fields were added neither gives nor gets them. */
static edgekit_status check_call(const edgekit_pipeline *p, const edgekit_frame *frame) {
    if (!p || !frame) return EDGEKIT_NULL_POINTER;
    if (frame->struct_size != sizeof *frame && frame->struct_size != offsetof(edgekit_frame, level))
        return EDGEKIT_BAD_STRUCT_SIZE;
    return p->bundle->window ? EDGEKIT_OK : EDGEKIT_WRONG_BUNDLE;
}

static edgekit_status serve(edgekit_pipeline *p, const edgekit_scan *scan, int64_t since_ns, edgekit_frame *frame) {
    edgekit_frame whole = {.struct_size = frame->struct_size, .boxes = p->context.boxes};
    const bool dated = scan->struct_size == sizeof *scan && scan->arrival_ns > 0;
    const edgekit_status status = run_frame(p, scan, dated ? scan->arrival_ns : since_ns, &whole);
    memcpy(frame, &whole, frame->struct_size);
    return status;
}

edgekit_status edgekit_push_scan(edgekit_pipeline *p, const edgekit_scan *scan, edgekit_frame *frame) {
    if (!scan) return EDGEKIT_NULL_POINTER;
    TRY(check_call(p, frame));
    return serve(p, scan, 0, frame);
}

edgekit_status edgekit_offer_scan(edgekit_pipeline *p, const edgekit_scan *scan, const edgekit_scan **stale) {
    if (!p || !stale) return EDGEKIT_NULL_POINTER;
    *stale = NULL;
    if (!p->bundle->window) return EDGEKIT_WRONG_BUNDLE;
    TRY(edgekit_check_scan(scan));
    const int64_t now_ns = read_clock(p);
    pthread_mutex_lock(&p->offer_mutex);
    *stale = p->offered;
    p->offered = scan, p->offered_ns = now_ns;
    pthread_mutex_unlock(&p->offer_mutex);
    pthread_cond_signal(&p->offer_made);
    if (*stale) p->counters.statuses[EDGEKIT_FRAME_DROPPED]++;
    return EDGEKIT_OK;
}

edgekit_status edgekit_next_frame(edgekit_pipeline *p, int64_t wait_ns, const edgekit_scan **scan,
                                  edgekit_frame *frame) {
    if (!scan) return EDGEKIT_NULL_POINTER;
    *scan = NULL;
    TRY(check_call(p, frame));
    const int64_t until_ns = edgekit_system_clock_ns(NULL) + MIN(MAX(wait_ns, 0), MAX_WAIT_NS);
    const struct timespec until = {until_ns / NS_PER_S, until_ns % NS_PER_S};
    pthread_mutex_lock(&p->offer_mutex);
    while (!p->offered && wait_ns > 0 && !pthread_cond_timedwait(&p->offer_made, &p->offer_mutex, &until)) continue;
    const int64_t offered_ns = p->offered_ns;
    *scan = p->offered, p->offered = NULL;
    pthread_mutex_unlock(&p->offer_mutex);
    if (*scan) return serve(p, *scan, offered_ns, frame);
    if (wait_ns > 0) count_up(&p->counters.silences, 1);
    return EDGEKIT_NO_SCAN;
}
