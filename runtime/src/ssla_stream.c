/* Stream mode: events go through in arrival order, and each pooled cell passes on its first and then every fourth. */
#include "ssla.h"

#include <string.h>

#define NEVER INT64_MIN

void edgekit_ssla_stream_lay_out(ssla_stream *s, const ssla_network *net, carver *arena) {
    s->pixel_us = carve(arena, ssla_cells(net, 0) * sizeof(int64_t));
    s->cell_us = carve(arena, ssla_cells(net, SSLA_STAGES - 1) * sizeof(int64_t));
    for (int stage = 1; stage < SSLA_STAGES; stage++) s->phases[stage - 1] = carve(arena, ssla_cells(net, stage));
    for (int i = 0; i < 2; i++) {
        const int32_t pitch = net->model->layers[2 * (SSLA_STAGES - 2 + i)].input_pitch;
        s->sites[i] = carve(arena, SSLA_BATCH * sizeof(ssla_site));
        s->rows[i] = carve(arena, SSLA_BATCH * (size_t)pitch * sizeof(float));
    }
    s->targets = carve(arena, SSLA_BATCH * sizeof(int32_t));
}

void edgekit_ssla_stream_reset(ssla_stream *s, ssla_network *net) {
    edgekit_ssla_clear_states(net);
    edgekit_ssla_clear_head(net);
    for (size_t i = 0; i < ssla_cells(net, 0); i++) s->pixel_us[i] = NEVER;
    for (size_t i = 0; i < ssla_cells(net, SSLA_STAGES - 1); i++) s->cell_us[i] = NEVER;
    for (int stage = 1; stage < SSLA_STAGES; stage++) memset(s->phases[stage - 1], 0, ssla_cells(net, stage));
}

void edgekit_ssla_stream_push(ssla_stream *s, ssla_network *net, const edgekit_event *events, int32_t count) {
    for (int32_t i = 0; i < count; i++) {
        const ssla_site site = s->sites[0][i] = (ssla_site){events[i].x, events[i].y, i};
        int64_t *last_us = &s->pixel_us[ssla_cell(net, 0, site)];
        const uint64_t interval_us = elapsed_us(*last_us, events[i].t_us);
        s->rows[0][SSLA_FEATURES * i] = (float)(int32_t)MIN(interval_us, SSLA_INTERVAL_US) / SSLA_INTERVAL_US;
        s->rows[0][SSLA_FEATURES * i + 1] = (float)events[i].p;
        *last_us = events[i].t_us;
    }
    for (int stage = 0; stage < SSLA_STAGES - 1 && count; stage++) {
        const ssla_site *sites = s->sites[stage % 2];
        ssla_site *next = s->sites[!(stage % 2)];
        int32_t kept = 0;
        for (int32_t i = 0; i < count; i++) {
            next[kept] = ssla_pooled(sites[i]);
            const bool keep = s->phases[stage][ssla_cell(net, stage + 1, next[kept])]++ % SSLA_KEEP_EVERY == 0;
            s->targets[i] = keep ? kept : -1;
            kept += keep;
        }
        edgekit_ssla_run_stage(net, stage, sites, s->rows[stage % 2], count, s->targets, s->rows[!(stage % 2)], false);
        count = kept;
    }
    const int last = SSLA_STAGES - 1;
    const ssla_site *sites = s->sites[last % 2];
    for (int32_t i = 0; i < count; i++) s->cell_us[ssla_cell(net, last, sites[i])] = events[sites[i].tag].t_us;
    edgekit_ssla_run_stage(net, last, sites, s->rows[last % 2], count, NULL, NULL, false);
}

void edgekit_ssla_stream_read(ssla_stream *s, ssla_network *net, int64_t t_us, uint8_t *live) {
    edgekit_ssla_run_head(net);
    const uint64_t expire_us = (uint64_t)net->model->settings.expire_us;
    for (size_t i = 0; i < ssla_cells(net, SSLA_STAGES - 1); i++)
        live[i] = !expire_us || (s->cell_us[i] != NEVER && elapsed_us(s->cell_us[i], t_us) <= expire_us);
}
