/* SSLA-Det: four stages of two recurrent layers, and a head. The matrix products are compiled kernels; the routing,
 * the recurrence and the normalisation are here. Every row is computed alone, so batching changes no bit. */
#ifndef EDGEKIT_SSLA_H
#define EDGEKIT_SSLA_H

#include "common.h"
#include "event_stages.h"

enum { SSLA_STAGES = 4, SSLA_FEATURES = 2, SSLA_KEEP_EVERY = 4, SSLA_INTERVAL_US = 100000, SSLA_BATCH = 4096 };

/* Rows of `out` from rows of `in`, with the weights and both pitches built in. */
typedef void (*edgekit_product)(const float *in, float *out, int64_t rows);

/* A wide row holds the layer's width once for each window, in raster order of the windows' centres. */
typedef struct {
    int32_t side, width;
    int32_t input_pitch, pitch, wide_pitch; /* the last two are whole cache lines */
    edgekit_product gate, value;            /* input to wide; the gate includes its sigmoid */
    edgekit_product query;                  /* input to wide, multiplied into what is there */
    edgekit_product out;                    /* wide to narrow */
    edgekit_product residual;               /* input to narrow; null if they are as wide */
    const float *scale, *shift;
} edgekit_ssla_layer;

typedef struct {
    int32_t windowed;
    int32_t max_window_events;
    int64_t window_us, expire_us, budget_ns;
    int32_t chunk_rows[SSLA_STAGES]; /* that share a pass over the weights */
    int32_t hidden_pitch, raw_pitch;
    edgekit_front_end front_end;
    edgekit_event_head head;
} edgekit_ssla_settings;

typedef struct edgekit_ssla_model {
    edgekit_ssla_settings settings;
    edgekit_ssla_layer layers[2 * SSLA_STAGES];
    edgekit_product hidden, predict;
    const char *const *classes;
} edgekit_ssla_model;

/* An event in a stage's grid. The tag is the router's own. */
typedef struct {
    uint16_t x, y;
    int32_t tag;
} ssla_site;

typedef struct {
    const edgekit_ssla_model *model;
    int32_t columns[SSLA_STAGES], rows[SSLA_STAGES];
    float *states[2 * SSLA_STAGES];
    float *gates, *reads, *middle, *kept_inputs, *sums, *residuals; /* for one chunk */
    int32_t *slots, *kept_targets;
    /* The head needs only each cell's last event, so the last read-out waits until boxes are wanted. */
    float *waiting_reads, *waiting_inputs, *features, *hidden, *predicted;
    int32_t *waiting_cells, *slot_of_cell, waiting;
    float *raw, *empty_raw; /* the head's rows; that of a cell without events */
} ssla_network;

static inline size_t ssla_cells(const ssla_network *net, int stage) {
    return (size_t)net->columns[stage] * (size_t)net->rows[stage];
}

static inline int32_t ssla_cell(const ssla_network *net, int stage, ssla_site site) {
    return site.y * net->columns[stage] + site.x;
}

static inline ssla_site ssla_pooled(ssla_site site) { return (ssla_site){site.x / 2, site.y / 2, site.tag}; }

void edgekit_ssla_lay_out(ssla_network *net, const edgekit_ssla_model *model, const edgekit_view *view, carver *arena);
void edgekit_ssla_clear_states(ssla_network *net);
/* Cheaper than clearing a whole stage when few events have reached it. */
void edgekit_ssla_clear_around(ssla_network *net, int stage, const ssla_site *sites, int32_t count);
void edgekit_ssla_clear_head(ssla_network *net);
/* Takes events through a stage in order. Each result goes to row targets[i] of `outputs`, or nowhere for -1; with
 * `merge`, as the maximum with what is there. The last stage feeds the head, and needs neither. */
void edgekit_ssla_run_stage(ssla_network *net, int stage, const ssla_site *sites, const float *inputs, int32_t count,
                            const int32_t *targets, float *outputs, bool merge);
/* Brings `raw` up to date. */
void edgekit_ssla_run_head(ssla_network *net);

/* ---- Stream mode: causal, for ever ---- */

typedef struct {
    int64_t *pixel_us, *cell_us; /* of the last event at each pixel, and at each cell of the head */
    uint8_t *phases[SSLA_STAGES - 1];
    ssla_site *sites[2];
    float *rows[2];
    int32_t *targets;
} ssla_stream;

void edgekit_ssla_stream_lay_out(ssla_stream *stream, const ssla_network *net, carver *arena);
void edgekit_ssla_stream_reset(ssla_stream *stream, ssla_network *net);
/* At most SSLA_BATCH filtered events. */
void edgekit_ssla_stream_push(ssla_stream *stream, ssla_network *net, const edgekit_event *events, int32_t count);
/* Updates the head and marks the cells that have not expired. */
void edgekit_ssla_stream_read(ssla_stream *stream, ssla_network *net, int64_t t_us, uint8_t *live);

/* ---- Window mode: the trailing window from zero state, as in the published training ---- */

typedef struct {
    uint32_t left, seen;
    float t_us;
} ssla_tally;

typedef struct {
    edgekit_event *events; /* those from `begin` to `end` are held */
    int64_t begin, end;
    int64_t read_count;  /* of the events that the head was computed from; -1 once more have come */
    ssla_tally *tallies; /* one a pixel; the counts are zero between passes */
    float *times_us;     /* by tag */
    ssla_site *sites[2];
    float *rows[2];
    int32_t *targets, *renumbered;
    uint64_t *keys;
} ssla_window;

void edgekit_ssla_window_lay_out(ssla_window *window, const ssla_network *net, carver *arena);
void edgekit_ssla_window_reset(ssla_window *window, ssla_network *net);
/* Returns how many events had to leave early. */
int32_t edgekit_ssla_window_push(ssla_window *window, ssla_network *net, const edgekit_event *events, int32_t count);
void edgekit_ssla_window_read(ssla_window *window, ssla_network *net, int64_t t_us, uint8_t *live);

#endif
