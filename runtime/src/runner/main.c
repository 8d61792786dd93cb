/* edgekit-run: runs its bundle on the requests of protocol.h, and paces and times them. */
#define _POSIX_C_SOURCE 200809L
#include "pacer.h"
#include "protocol.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { EXIT_FAULT = 2, NS_PER_S = 1000000000 };

typedef struct {
    replay_setup setup;
    edgekit_pipeline *pipeline;
    pacer pacer;
    float *points;
    size_t point_bytes;
} runner;

static _Noreturn void fail(const char *cause, const char *detail) {
    fprintf(stderr, "%s%s\n", cause, detail);
    exit(EXIT_FAULT);
}

static void check(edgekit_status status) {
    if (status != EDGEKIT_OK) fail(edgekit_status_text(status), "");
}

static void receive(void *data, size_t bytes) {
    if (bytes && fread(data, bytes, 1, stdin) != 1) fail("the input ended inside a message", "");
}

static void transmit(const void *data, size_t bytes) {
    if (bytes && fwrite(data, bytes, 1, stdout) != 1) fail("the output is closed", "");
}

static int64_t clock_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * NS_PER_S + now.tv_nsec;
}

static void sleep_until_ns(int64_t t_ns) {
    const struct timespec until = {t_ns / NS_PER_S, t_ns % NS_PER_S};
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR) continue;
}

/* Not ru_maxrss, which survives exec and so would give the peak of the process that started this one. */
static int64_t peak_rss_bytes(void) {
    FILE *status = fopen("/proc/self/status", "r");
    if (!status) return 0;
    char line[256];
    long long kib = 0;
    while (fgets(line, sizeof line, status) && sscanf(line, "VmHWM: %lld", &kib) != 1) continue;
    fclose(status);
    return kib * 1024;
}

static edgekit_pipeline *create_pipeline(const replay_setup *setup) {
    const edgekit_bundle *bundle = edgekit_get_bundle();
    const edgekit_config config = {.struct_size = sizeof config, .threads = setup->threads, .sensor = &setup->sensor};
    size_t bytes;
    void *arena;
    edgekit_pipeline *pipeline;
    check(edgekit_arena_bytes(bundle, &config, &bytes));
    if (posix_memalign(&arena, EDGEKIT_ALIGNMENT, bytes)) fail("there is not enough memory for ", "the arena");
    check(edgekit_create(bundle, &config, arena, bytes, &pipeline));
    return pipeline;
}

static edgekit_scan receive_scan(runner *r, const replay_request *request) {
    if (request->points < 0 || request->floats_per_point < 3) check(EDGEKIT_BAD_ARGUMENT);
    const size_t stride = (size_t)request->floats_per_point * sizeof(float), bytes = (size_t)request->points * stride;
    if (bytes > r->point_bytes) {
        free(r->points);
        r->points = malloc(r->point_bytes = bytes);
        if (!r->points) fail("there is not enough memory for ", "a scan");
    }
    receive(r->points, bytes);
    return (edgekit_scan){
        .struct_size = sizeof(edgekit_scan),
        .count = request->points,
        .xyz = r->points,
        .intensity = bytes && request->floats_per_point > 3 ? r->points + 3 : NULL,
        .stride_bytes = stride,
        .pose = request->flags & REPLAY_HAS_POSE ? request->pose : NULL,
        .t_us = request->t_us,
    };
}

static int32_t count_tensors(edgekit_pipeline *pipeline, edgekit_direction direction) {
    edgekit_tensor tensor = {.struct_size = sizeof tensor};
    int32_t count = 0;
    while (edgekit_get_tensor(pipeline, direction, count, &tensor) == EDGEKIT_OK) count++;
    return count;
}

static void receive_inputs(edgekit_pipeline *pipeline) {
    edgekit_tensor tensor = {.struct_size = sizeof tensor};
    for (int32_t i = 0; edgekit_get_tensor(pipeline, EDGEKIT_INPUT, i, &tensor) == EDGEKIT_OK; i++) {
        int32_t rows;
        receive(&rows, sizeof rows);
        check(edgekit_set_rows(pipeline, i, rows));
        receive(tensor.data, (size_t)rows * tensor.row_bytes);
    }
}

static void transmit_reply(edgekit_pipeline *pipeline, const replay_reply *reply, const char *error) {
    transmit(reply, sizeof *reply);
    transmit(reply->frame.boxes, (size_t)reply->frame.box_count * sizeof(edgekit_box));
    edgekit_tensor tensor = {.struct_size = sizeof tensor};
    for (int32_t i = 0; i < reply->outputs; i++) {
        check(edgekit_get_tensor(pipeline, EDGEKIT_OUTPUT, i, &tensor));
        transmit(&tensor.rows, sizeof tensor.rows);
        transmit(tensor.data, (size_t)tensor.rows * tensor.row_bytes);
    }
    transmit(error, (size_t)reply->error_bytes);
    fflush(stdout);
}

/* Runs the scan, or the input tensors if there is none. */
static edgekit_status run_frame(runner *r, const edgekit_scan *scan, replay_reply *reply) {
    edgekit_frame *frame = &reply->frame;
    const edgekit_status status = scan ? edgekit_push_scan(r->pipeline, scan, frame) : edgekit_run(r->pipeline);
    reply->end_ns = pacer_finish(&r->pacer);
    if (!scan) frame->elapsed_ns = frame->step_ns[0] = reply->end_ns - reply->start_ns;
    /* The core cannot see the wait before a frame, so lateness is judged here. */
    const bool overran = r->setup.paced && reply->end_ns - reply->arrival_ns > r->setup.budget_ns;
    if (status != EDGEKIT_OK)
        frame->status = EDGEKIT_FRAME_ERROR;
    else if (overran && frame->status != EDGEKIT_FRAME_EMPTY_INPUT)
        frame->status = EDGEKIT_FRAME_LATE;
    return status;
}

static void serve(runner *r, const replay_request *request) {
    edgekit_scan scan;
    if (request->kind == REPLAY_SCAN)
        scan = receive_scan(r, request);
    else if (request->kind == REPLAY_TENSORS)
        receive_inputs(r->pipeline);
    else
        fail("the input is not a request", "");
    if (request->flags & REPLAY_RESET) check(edgekit_reset(r->pipeline));

    replay_reply reply = {.frame = {.struct_size = sizeof reply.frame}};
    const bool fresh = !r->setup.paced || pacer_admit(&r->pacer, request->arrival_ns, request->next_arrival_ns);
    reply.start_ns = reply.end_ns = pacer_now_ns(&r->pacer);
    reply.arrival_ns = r->setup.paced ? request->arrival_ns : reply.start_ns;
    edgekit_status status = EDGEKIT_OK;
    if (fresh)
        status = run_frame(r, request->kind == REPLAY_SCAN ? &scan : NULL, &reply);
    else
        reply.frame.status = EDGEKIT_FRAME_DROPPED;

    /* A frame that stopped early leaves the outputs of the one before. */
    const bool complete = fresh && status == EDGEKIT_OK && reply.frame.status != EDGEKIT_FRAME_EMPTY_INPUT;
    if (complete && request->flags & REPLAY_WANTS_OUTPUTS) reply.outputs = count_tensors(r->pipeline, EDGEKIT_OUTPUT);
    reply.paused_ns = r->pacer.paused_ns;
    reply.peak_rss_bytes = peak_rss_bytes();
    const char *error = status == EDGEKIT_OK ? "" : edgekit_status_text(status);
    reply.error_bytes = (int32_t)strlen(error);
    transmit_reply(r->pipeline, &reply, error);
}

int main(int argument_count, char **arguments) {
    if (argument_count > 1 || isatty(STDIN_FILENO))
        fail(arguments[0], " is started by `edgekit run` and `edgekit accept`; use those");
    const char *missing = edgekit_missing_cpu_feature(edgekit_get_bundle());
    if (missing) fail("this processor lacks ", missing);
    transmit(&(replay_greeting){REPLAY_MAGIC, REPLAY_VERSION}, sizeof(replay_greeting));
    fflush(stdout);

    runner r = {0};
    receive(&r.setup, sizeof r.setup);
    r.pipeline = create_pipeline(&r.setup);
    r.pacer = (pacer){.clock_ns = clock_ns, .sleep_until_ns = sleep_until_ns, .origin_ns = clock_ns()};
    for (int next; (next = getchar()) != EOF;) {
        replay_request request;
        ungetc(next, stdin);
        receive(&request, sizeof request);
        serve(&r, &request);
    }
    edgekit_destroy(r.pipeline);
    return 0;
}
