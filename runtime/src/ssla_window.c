/* Window mode. Its dropout and its caps look ahead, so each read routes the whole window again, stage by stage. */
#include "heap.h"
#include "ssla.h"

#include <math.h>

enum {
    NEWEST_OF_A_PIXEL = 512,
    FIRST_OF_THOSE = 50,
    /* The published training rounds a recording's own times to float. Later times would lose whole milliseconds. */
    MAX_ABSOLUTE_US = 1 << 26
};

void edgekit_ssla_window_lay_out(ssla_window *w, const ssla_network *net, carver *arena) {
    const size_t capacity = (size_t)net->model->settings.max_window_events;
    w->events = carve(arena, 2 * capacity * sizeof(edgekit_event));
    w->tallies = carve(arena, ssla_cells(net, 0) * sizeof(ssla_tally));
    w->times_us = carve(arena, capacity * sizeof(float));
    w->targets = carve(arena, capacity * sizeof(int32_t));
    w->renumbered = carve(arena, capacity * sizeof(int32_t));
    w->keys = carve(arena, capacity * sizeof(uint64_t));
    size_t floats[2] = {0}, most = capacity;
    for (int stage = 0; stage < SSLA_STAGES; stage++) {
        if (stage) most = MIN(most, most / SSLA_KEEP_EVERY + ssla_cells(net, stage));
        floats[stage % 2] = MAX(floats[stage % 2], most * (size_t)net->model->layers[2 * stage].input_pitch);
    }
    for (int i = 0; i < 2; i++) {
        w->sites[i] = carve(arena, capacity * sizeof(ssla_site));
        w->rows[i] = carve(arena, floats[i] * sizeof(float));
    }
}

void edgekit_ssla_window_reset(ssla_window *w, ssla_network *net) {
    edgekit_ssla_clear_states(net);
    memset(w->tallies, 0, ssla_cells(net, 0) * sizeof(ssla_tally));
    w->begin = w->end = 0;
    w->read_count = -1;
}

static int64_t first_within(const ssla_window *w, const ssla_network *net, int64_t t_us) {
    int64_t first = w->begin;
    while (first < w->end && elapsed_us(w->events[first].t_us, t_us) > (uint64_t)net->model->settings.window_us)
        first++;
    return first;
}

int32_t edgekit_ssla_window_push(ssla_window *w, ssla_network *net, const edgekit_event *events, int32_t count) {
    int32_t early = 0;
    for (int32_t i = 0; i < count; i++) {
        w->begin = first_within(w, net, events[i].t_us);
        if (w->end - w->begin == net->model->settings.max_window_events) w->begin++, early++;
        /* Unlike a ring, this touches only twice the memory that the window fills. */
        if (w->begin >= w->end - w->begin) {
            w->end -= w->begin;
            memcpy(w->events, w->events + w->begin, (size_t)w->end * sizeof *events);
            w->begin = 0;
        }
        w->events[w->end++] = events[i];
    }
    w->read_count = -1;
    return early;
}

/* Ranks the sites from `first` on that share its time, by their cell in `stage` and then by arrival. Returns their
 * number; their keys are in falling order. */
static int32_t rank_ties(ssla_window *w, const ssla_network *net, const ssla_site *sites, int32_t first, int32_t count,
                         int stage) {
    int32_t ties = 0;
    for (int32_t i = first; i < count && w->times_us[sites[i].tag] == w->times_us[sites[first].tag]; i++) {
        const int32_t cell = ssla_cell(net, stage, stage ? ssla_pooled(sites[i]) : sites[i]);
        heap_push(w->keys, ties++, (uint64_t)cell << 32 | (uint32_t)i);
    }
    heap_sort(w->keys, ties);
    return ties;
}

/* Caps each pixel's events, orders the rest and computes their features. */
static int32_t admit(ssla_window *w, const ssla_network *net, const edgekit_event *events, int32_t count) {
    const bool absolute = events[0].t_us >= 0 && events[count - 1].t_us <= MAX_ABSOLUTE_US;
    ssla_site *arrived = w->sites[1];
    for (int32_t i = 0; i < count; i++) {
        arrived[i] = (ssla_site){events[i].x, events[i].y, i};
        w->times_us[i] = (float)(events[i].t_us - (absolute ? 0 : events[0].t_us));
        w->tallies[ssla_cell(net, 0, arrived[i])].left++;
    }
    int32_t kept = 0;
    for (int32_t i = 0; i < count; i++) {
        ssla_tally *tally = &w->tallies[ssla_cell(net, 0, arrived[i])];
        if (tally->left-- <= NEWEST_OF_A_PIXEL && tally->seen++ < FIRST_OF_THOSE) arrived[kept++] = arrived[i];
        if (!tally->left) *tally = (ssla_tally){.t_us = -INFINITY};
    }
    for (int32_t i = 0; i < kept;)
        for (int32_t tie = rank_ties(w, net, arrived, i, kept, 0); tie--; i++) {
            const ssla_site site = w->sites[0][i] = arrived[(uint32_t)w->keys[tie]];
            ssla_tally *tally = &w->tallies[ssla_cell(net, 0, site)];
            w->rows[0][SSLA_FEATURES * i] = MIN((w->times_us[site.tag] - tally->t_us) / SSLA_INTERVAL_US, 1);
            w->rows[0][SSLA_FEATURES * i + 1] = (float)events[site.tag].p;
            tally->t_us = w->times_us[site.tag];
        }
    return kept;
}

/* Merges the events that share a pooled cell and a time, and keeps each cell's last and every fourth before it. */
static int32_t pool(ssla_window *w, const ssla_network *net, int stage, int32_t count) {
    const ssla_site *sites = w->sites[stage % 2];
    ssla_site *next = w->sites[!(stage % 2)];
    int32_t merged = 0, kept = 0;
    for (int32_t i = 0; i < count;) {
        uint64_t last_cell = UINT64_MAX;
        for (int32_t tie = rank_ties(w, net, sites, i, count, stage + 1); tie--; i++) {
            const uint64_t cell = w->keys[tie] >> 32;
            const uint32_t source = (uint32_t)w->keys[tie];
            if (cell != last_cell) {
                next[merged++] = ssla_pooled(sites[source]);
                w->tallies[last_cell = cell].left++;
            }
            w->targets[source] = merged - 1;
        }
    }
    for (int32_t i = 0; i < merged; i++) {
        const bool keep = --w->tallies[ssla_cell(net, stage + 1, next[i])].left % SSLA_KEEP_EVERY == 0;
        w->renumbered[i] = keep ? kept : -1;
        next[kept] = next[i];
        kept += keep;
    }
    for (int32_t i = 0; i < count; i++) w->targets[i] = w->renumbered[w->targets[i]];
    return kept;
}

void edgekit_ssla_window_read(ssla_window *w, ssla_network *net, int64_t t_us, uint8_t *live) {
    const int64_t first = first_within(w, net, t_us);
    memset(live, first < w->end, ssla_cells(net, SSLA_STAGES - 1));
    if (w->read_count == w->end - first) return;
    w->read_count = w->end - first;
    edgekit_ssla_clear_head(net);
    int32_t count = w->read_count ? admit(w, net, w->events + first, (int32_t)w->read_count) : 0;
    for (int stage = 0; stage < SSLA_STAGES; stage++) {
        const int32_t kept = stage < SSLA_STAGES - 1 ? pool(w, net, stage, count) : 0;
        float *outputs = w->rows[!(stage % 2)];
        for (size_t i = 0; i < (size_t)kept * (size_t)net->model->layers[2 * stage].pitch; i++) outputs[i] = -INFINITY;
        edgekit_ssla_run_stage(net, stage, w->sites[stage % 2], w->rows[stage % 2], count, w->targets, outputs, true);
        edgekit_ssla_clear_around(net, stage, w->sites[stage % 2], count);
        count = kept;
    }
    edgekit_ssla_run_head(net);
}
