/* Serves events: pushes them as they arrive, and reads the boxes at each tick. */
#include "../event_stages.h"
#include "runner.h"

#include <string.h>

typedef struct {
    bool paced;
    edgekit_pipeline *pipeline;
    pacer *pacer;
    event_feed feed;
    buffer events, ticks;
    size_t head_row_bytes;
    int64_t preempted_ns;
    edgekit_event_counts counts; /* at the last tick */
} runner;

static edgekit_event_counts counts_now(const runner *r) {
    edgekit_event_counts counts = {.struct_size = sizeof counts};
    check(edgekit_get_event_counts(r->pipeline, &counts));
    return counts;
}

static void push_until(runner *r, const edgekit_event *end) {
    while (r->feed.next < end) {
        const edgekit_event *first = r->feed.next;
        if (r->paced)
            feed_advance(&r->feed, r->pacer, end);
        else
            r->feed.next = end;
        check(edgekit_push_events(r->pipeline, first, (size_t)(r->feed.next - first), r->paced ? r->feed.at_ns : 0));
    }
}

static void count_period(runner *r, replay_tick_reply *reply) {
    const edgekit_event_counts now = counts_now(r), *before = &r->counts;
    reply->received = now.received - before->received;
    reply->processed = now.processed - before->processed;
    reply->filtered = now.filtered - before->filtered;
    reply->shed = now.shed - before->shed;
    reply->over_capacity = now.over_capacity - before->over_capacity;
    reply->late = now.late - before->late;
    for (int32_t bin = EDGEKIT_LATENCY_BINS - 1; bin >= 0 && !reply->slowest_ns; bin--)
        if (now.latencies[bin] != before->latencies[bin]) reply->slowest_ns = edgekit_latency_edge_ns(bin);
    r->counts = now;
}

static void serve_tick(runner *r, const replay_tick *tick, bool wants_head) {
    replay_tick_reply reply = {.due_ns = r->paced ? feed_time_ns(&r->feed, tick->t_us) : pacer_now_ns(r->pacer)};
    reply.start_ns = pacer_await(r->pacer, reply.due_ns);
    reply.dropped = r->paced && reply.start_ns - reply.due_ns >= tick->patience_ns;
    edgekit_event_result result = {.struct_size = sizeof result};
    const edgekit_status status = reply.dropped ? EDGEKIT_OK : edgekit_event_boxes(r->pipeline, &tick->t_us, &result);
    reply.end_ns = pacer_finish(r->pacer);

    const char *error = status == EDGEKIT_OK ? "" : edgekit_status_text(status);
    reply.error_bytes = (int32_t)strlen(error);
    reply.box_count = status == EDGEKIT_OK ? result.box_count : 0;
    reply.head_cells = status == EDGEKIT_OK && wants_head ? result.head_rows * result.head_columns : 0;
    count_period(r, &reply);
    transmit(&reply, sizeof reply);
    transmit(result.boxes, (size_t)reply.box_count * sizeof *result.boxes);
    transmit(result.head, (size_t)reply.head_cells * r->head_row_bytes);
    transmit(error, (size_t)reply.error_bytes);
    pacer_resume(r->pacer);
}

static void transmit_totals(const runner *r) {
    replay_event_reply reply = {r->pacer->paused_ns, peak_rss_bytes(), r->preempted_ns, counts_now(r), {0}};
    for (int32_t bin = 0; bin < EDGEKIT_LATENCY_BINS; bin++) reply.latency_edges_ns[bin] = edgekit_latency_edge_ns(bin);
    transmit(&reply, sizeof reply);
    flush();
}

static void serve(runner *r, const replay_event_request *request) {
    if (request->kind != REPLAY_EVENTS) fail("the input is not a request", "");
    if ((uint64_t)request->events > INT32_MAX || (uint64_t)request->ticks > INT32_MAX) check(EDGEKIT_BAD_ARGUMENT);
    const edgekit_event *events = receive_into(&r->events, (size_t)request->events * sizeof *events);
    const replay_tick *ticks = receive_into(&r->ticks, (size_t)request->ticks * sizeof *ticks);
    if (request->flags & REPLAY_RESET) check(edgekit_reset_lane(r->pipeline, EDGEKIT_EVENT_LANE));
    r->feed = (event_feed){events, r->feed.width, r->feed.height, request->t_us, request->at_ns};

    const int64_t preempted_before_ns = preempted_ns();
    pacer_resume(r->pacer);
    for (int64_t i = 0; i < request->ticks; i++) {
        if (ticks[i].after < 0 || ticks[i].after > request->events) check(EDGEKIT_BAD_ARGUMENT);
        push_until(r, events + ticks[i].after);
        serve_tick(r, &ticks[i], request->flags & REPLAY_WANTS_OUTPUTS);
    }
    push_until(r, events + request->events);
    pacer_finish(r->pacer);
    r->preempted_ns += preempted_ns() - preempted_before_ns;
    transmit_totals(r);
}

void serve_events(channel *c, edgekit_pipeline *pipeline) {
    runner r = {c->setup.paced, pipeline, &c->pacer, .feed = {NULL, c->camera.width, c->camera.height, 0, 0}};
    int32_t classes = 0;
    while (edgekit_name(edgekit_get_bundle(), EDGEKIT_EVENT_CLASS_NAMES, classes)) classes++;
    r.head_row_bytes = (size_t)(EDGEKIT_BOX_CHANNELS + classes) * sizeof(float);

    while (next_kind() != EOF) {
        replay_event_request request;
        receive(&request, sizeof request);
        serve(&r, &request);
    }
}
