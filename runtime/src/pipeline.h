/* A loaded bundle, as the files that make up the scheduler see it. */
#ifndef EDGEKIT_PIPELINE_H
#define EDGEKIT_PIPELINE_H

#include "event_lane.h"
#include "ladder.h"
#include "pool.h"
#include "profile.h"

struct edgekit_pipeline {
    edgekit_pool pool;
    const edgekit_bundle *bundle;
    edgekit_config config; /* with its defaults filled in */
    edgekit_context context;
    event_lane *events; /* null without an event model or a camera */
    ladder ladder;

    trace_ring trace;
    kernel_times *kernels;
    frame_counters counters;

    /* The newest scan that nothing has taken yet. */
    pthread_mutex_t offer_mutex;
    pthread_cond_t offer_made;
    const edgekit_scan *offered;
    int64_t offered_ns;
};

int64_t edgekit_system_clock_ns(void *user);
void edgekit_place_thread(edgekit_pipeline *p, edgekit_lane_name lane, pthread_t thread);

#endif
