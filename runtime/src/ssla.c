/* The layers of SSLA-Det, a chunk of events at a time. */
#include "ssla.h"
#include "simd.h"

enum { WAITING_ROWS = 192, LAST = 2 * SSLA_STAGES - 1, LINE_FLOATS = 16, PREFETCH_FLOATS = 1152 };
#define NORM_EPSILON 1e-5f

/* A state is padded to whole vectors, so that the next event can load what this one has just stored. */
static inline int32_t state_pitch(int32_t width) { return (width + LANES - 1) / LANES * LANES; }

static size_t state_floats(const ssla_network *net, int layer) {
    return ssla_cells(net, layer / 2) * (size_t)state_pitch(net->model->layers[layer].width);
}

/* With room for a vector that starts at the last element. */
static float *carve_rows(carver *arena, size_t rows, int32_t pitch) {
    return carve(arena, (rows * (size_t)pitch + LINE_FLOATS) * sizeof(float));
}

void edgekit_ssla_lay_out(ssla_network *net, const edgekit_ssla_model *model, const edgekit_view *view, carver *arena) {
    *net = (ssla_network){.model = model};
    const edgekit_ssla_settings *settings = &model->settings;
    int32_t chunk = 0, wide = 0, narrow = 0;
    for (int stage = 0; stage < SSLA_STAGES; stage++) {
        net->columns[stage] = (view->width + (1 << stage) - 1) >> stage;
        net->rows[stage] = (view->height + (1 << stage) - 1) >> stage;
        chunk = MAX(chunk, settings->chunk_rows[stage]);
        wide = MAX(wide, settings->chunk_rows[stage] * model->layers[2 * stage + 1].wide_pitch);
        narrow = MAX(narrow, settings->chunk_rows[stage] * model->layers[2 * stage + 1].pitch);
    }
    for (int layer = 0; layer <= LAST; layer++) net->states[layer] = carve(arena, state_floats(net, layer) * 4);
    net->gates = carve_rows(arena, 1, wide);
    /* Reads trail the values that they come from by a row or more, so the two share their cache lines. */
    net->reads = carve_rows(arena, 1, wide + model->layers[LAST].wide_pitch);
    float **narrows[] = {&net->middle, &net->kept_inputs, &net->sums, &net->residuals, &net->features};
    for (size_t i = 0; i < sizeof narrows / sizeof *narrows; i++) *narrows[i] = carve_rows(arena, 1, narrow);
    net->slots = carve(arena, (size_t)chunk * sizeof(int32_t));
    net->kept_targets = carve(arena, (size_t)chunk * sizeof(int32_t));

    const size_t head_rows = (size_t)settings->chunk_rows[SSLA_STAGES - 1], waiting = WAITING_ROWS + head_rows;
    const size_t cells = ssla_cells(net, SSLA_STAGES - 1);
    net->waiting_reads = carve_rows(arena, waiting, model->layers[LAST].wide_pitch);
    net->waiting_inputs = carve_rows(arena, waiting, model->layers[LAST].pitch);
    net->waiting_cells = carve(arena, waiting * sizeof(int32_t));
    net->slot_of_cell = carve(arena, cells * sizeof(int32_t));
    net->hidden = carve_rows(arena, head_rows, settings->hidden_pitch);
    net->predicted = carve_rows(arena, head_rows, settings->raw_pitch);
    net->raw = carve_rows(arena, cells, EDGEKIT_BOX_CHANNELS + settings->head.classes);
    net->empty_raw = carve_rows(arena, 1, settings->raw_pitch);
}

void edgekit_ssla_clear_states(ssla_network *net) {
    for (int layer = 0; layer <= LAST; layer++) memset(net->states[layer], 0, state_floats(net, layer) * 4);
}

void edgekit_ssla_clear_around(ssla_network *net, int stage, const ssla_site *sites, int32_t count) {
    const int32_t columns = net->columns[stage], rows = net->rows[stage];
    const bool whole = (size_t)count * 8 > ssla_cells(net, stage);
    for (int layer = 2 * stage; layer < 2 * stage + 2; layer++) {
        const size_t pitch = (size_t)state_pitch(net->model->layers[layer].width);
        if (whole) memset(net->states[layer], 0, state_floats(net, layer) * 4);
        for (int32_t i = 0; i < count && !whole; i++) {
            const int32_t left = MAX(sites[i].x - 1, 0), span = MIN(sites[i].x + 2, columns) - left;
            for (int32_t y = MAX(sites[i].y - 1, 0); y < MIN(sites[i].y + 2, rows); y++)
                memset(net->states[layer] + (size_t)(y * columns + left) * pitch, 0, (size_t)span * pitch * 4);
        }
    }
}

static void set_raw(ssla_network *net, int32_t cell, const float *row) {
    const size_t channels = (size_t)(EDGEKIT_BOX_CHANNELS + net->model->settings.head.classes);
    memcpy(net->raw + (size_t)cell * channels, row, channels * sizeof(float));
}

void edgekit_ssla_clear_head(ssla_network *net) {
    memset(net->features, 0, (size_t)net->model->layers[LAST].pitch * sizeof(float));
    net->model->hidden(net->features, net->hidden, 1);
    net->model->predict(net->hidden, net->empty_raw, 1);
    net->waiting = 0;
    for (int32_t cell = 0; cell < (int32_t)ssla_cells(net, SSLA_STAGES - 1); cell++) {
        set_raw(net, cell, net->empty_raw);
        net->slot_of_cell[cell] = -1;
    }
}

/* h = gate * h + value in one window, copied to `read`. Lanes past the width take the next
 * window's numbers, and its copy overwrites them. */
VINLINE void advance(float *state, const float *gate, const float *value, float *read, int32_t at, int32_t width) {
    for (int32_t lane = 0; lane < width; lane += LANES) {
        const vfloat h = v_load(gate + at + lane) * v_load(state + lane) + v_load(value + at + lane);
        v_store(state + lane, h);
        v_store(read + at + lane, h);
    }
}

VINLINE void visit_inside(float *center, ptrdiff_t row_step, const float *gate, const float *value, float *read,
                          int32_t width) {
    for (int32_t dy = -1; dy <= 1; dy++)
#pragma GCC unroll 3
        for (int32_t dx = -1; dx <= 1; dx++)
            advance(center + dy * row_step + dx * state_pitch(width), gate, value, read, (3 * dy + dx + 4) * width,
                    width);
}

/* A window outside the grid reads as zero. */
static void visit_at_edge(float *center, int32_t columns, int32_t rows, ssla_site site, const float *gate,
                          const float *value, float *read, int32_t width) {
    for (int32_t dy = -1, at = 0; dy <= 1; dy++)
        for (int32_t dx = -1; dx <= 1; dx++, at += width)
            if ((uint32_t)(site.x + dx) < (uint32_t)columns && (uint32_t)(site.y + dy) < (uint32_t)rows)
                advance(center + (dy * columns + dx) * state_pitch(width), gate, value, read, at, width);
            else
                memset(read + at, 0, (size_t)width * sizeof(float));
}

/* Past the grid's ends it fetches in vain, which is harmless. */
VINLINE void prefetch(const float *states, int32_t columns, ssla_site site, int32_t side, int32_t width) {
    const ptrdiff_t bytes = 4 * state_pitch(width), reach = side / 2;
    for (ptrdiff_t dy = -reach; dy <= reach; dy++) {
        const uintptr_t first = (uintptr_t)states + (uintptr_t)(((site.y + dy) * columns + site.x - reach) * bytes);
        for (ptrdiff_t at = 0; at < side * bytes; at += 4 * LINE_FLOATS) __builtin_prefetch((void *)(first + at), 1);
    }
}

VINLINE void recur_as(const ssla_network *net, int index, const ssla_site *sites, const float *inputs, int32_t count,
                      const int32_t *slots, float *reads, int32_t side, int32_t width) {
    const edgekit_ssla_layer *layer = &net->model->layers[index];
    const int32_t columns = net->columns[index / 2], rows = net->rows[index / 2];
    const int32_t ahead = MAX(PREFETCH_FLOATS / (side * side * state_pitch(width)), 1);
    const size_t pitch = (size_t)layer->wide_pitch;
    float *const states = net->states[index], *gate = net->gates, *value = net->reads + pitch;
    for (int32_t i = 0; i < MIN(count, ahead); i++) prefetch(states, columns, sites[i], side, width);
    layer->gate(inputs, gate, count);
    layer->value(inputs, value, count);
    for (int32_t i = 0; i < count; i++, gate += pitch, value += pitch) {
        if (i + ahead < count) prefetch(states, columns, sites[i + ahead], side, width);
        const ssla_site site = sites[i];
        const int32_t slot = slots ? slots[i] : i;
        float *center = states + (ptrdiff_t)(site.y * columns + site.x) * state_pitch(width);
        /* A dropped event's copy goes to a spent row, which costs less than a branch on it. */
        float *read = slot < 0 ? value - pitch : reads + (size_t)slot * pitch;
        if (side == 1)
            advance(center, gate, value, read, 0, width);
        else if (site.x && site.y && site.x < columns - 1 && site.y < rows - 1)
            visit_inside(center, columns * state_pitch(width), gate, value, read, width);
        else
            visit_at_edge(center, columns, rows, site, gate, value, read, width);
    }
}

/* Updates the layer's states, and leaves in row slots[i] of `reads` what event i reads from them. */
static void recur(const ssla_network *net, int index, const ssla_site *sites, const float *inputs, int32_t count,
                  const int32_t *slots, float *reads) {
    const int32_t width = net->model->layers[index].width;
#define RECUR(side, width) recur_as(net, index, sites, inputs, count, slots, reads, side, width)
    /* The narrow layers see the most events, and gain from constant offsets. */
    if (net->model->layers[index].side == 1)
        RECUR(1, width);
    else if (width == 12)
        RECUR(3, 12);
    else if (width == 16)
        RECUR(3, 16);
    else if (width == 24)
        RECUR(3, 24);
    else if (width == 32)
        RECUR(3, 32);
    else if (width == 48)
        RECUR(3, 48);
    else
        RECUR(3, width);
}

/* The query, the output projection, the residual and the LayerNorm. Row i goes to row targets[i] of `outputs`. */
static void read_out(const ssla_network *net, int index, const float *inputs, float *reads, int32_t count,
                     const int32_t *targets, float *outputs, bool merge) {
    const edgekit_ssla_layer *layer = &net->model->layers[index];
    layer->query(inputs, reads, count);
    layer->out(reads, net->sums, count);
    if (layer->residual) layer->residual(inputs, net->residuals, count);
    const int32_t width = layer->width;
    const size_t pitch = (size_t)layer->pitch;
    const float *residual = layer->residual ? net->residuals : inputs, *scale = layer->scale, *shift = layer->shift;
    const float per_channel = 1 / (float)width;
    float *row = net->sums;
    for (int32_t i = 0; i < count; i++, row += pitch, residual += pitch) {
        vfloat sum = {0}, squares = {0};
        for (int32_t at = 0; at < width; at += LANES) {
            const vfloat x = v_keep(v_iota() < width - at, v_load(row + at) + v_load(residual + at));
            v_store(row + at, x);
            sum += x;
        }
        const vfloat mean = v_sum_all(sum) * per_channel;
        for (int32_t at = 0; at < width; at += LANES) {
            const vfloat x = v_keep(v_iota() < width - at, v_load(row + at) - mean);
            squares += x * x;
        }
        const float gain = 1 / sqrtf(v_sum_all(squares)[0] * per_channel + NORM_EPSILON);
        float *output = outputs + (size_t)(targets ? targets[i] : i) * pitch;
        for (int32_t at = 0; at < width; at += LANES) {
            const vfloat y = (v_load(row + at) - mean) * gain * v_load(scale + at) + v_load(shift + at);
            v_store(output + at, merge ? v_max(v_load(output + at), y) : y);
        }
    }
}

static inline void copy_row(float *to, int32_t to_row, const float *from, int32_t from_row, int32_t pitch) {
    for (int32_t at = 0; at < pitch; at += LANES)
        v_store(to + to_row * pitch + at, v_load(from + from_row * pitch + at));
}

void edgekit_ssla_run_head(ssla_network *net) {
    const edgekit_ssla_model *model = net->model;
    const edgekit_ssla_layer *layer = &model->layers[LAST];
    const int32_t chunk = model->settings.chunk_rows[SSLA_STAGES - 1];
    for (int32_t first = 0; first < net->waiting; first += chunk) {
        const int32_t count = MIN(net->waiting - first, chunk);
        read_out(net, LAST, net->waiting_inputs + first * layer->pitch, net->waiting_reads + first * layer->wide_pitch,
                 count, NULL, net->features, false);
        model->hidden(net->features, net->hidden, count);
        model->predict(net->hidden, net->predicted, count);
        for (int32_t i = 0; i < count; i++) {
            set_raw(net, net->waiting_cells[first + i], net->predicted + i * model->settings.raw_pitch);
            net->slot_of_cell[net->waiting_cells[first + i]] = -1;
        }
    }
    net->waiting = 0;
}

static void feed_head(ssla_network *net, const ssla_site *sites, int32_t count) {
    if (net->waiting > WAITING_ROWS) edgekit_ssla_run_head(net);
    for (int32_t i = 0; i < count; i++) {
        const int32_t cell = ssla_cell(net, SSLA_STAGES - 1, sites[i]);
        if (net->slot_of_cell[cell] < 0) net->waiting_cells[net->slot_of_cell[cell] = net->waiting++] = cell;
        net->slots[i] = net->slot_of_cell[cell];
        copy_row(net->waiting_inputs, net->slots[i], net->middle, i, net->model->layers[LAST].pitch);
    }
    recur(net, LAST, sites, net->middle, count, net->slots, net->waiting_reads);
}

/* A dropped event updates the states, and needs no read-out. */
static void feed_stage(ssla_network *net, int index, const ssla_site *sites, int32_t count, const int32_t *targets,
                       float *outputs, bool merge) {
    int32_t kept = 0;
    for (int32_t i = 0; i < count; i++) {
        net->slots[i] = targets[i] < 0 ? -1 : kept;
        net->kept_targets[kept] = targets[i];
        copy_row(net->kept_inputs, kept, net->middle, i, net->model->layers[index].pitch);
        kept += targets[i] >= 0;
    }
    recur(net, index, sites, net->middle, count, net->slots, net->reads);
    if (kept) read_out(net, index, net->kept_inputs, net->reads, kept, net->kept_targets, outputs, merge);
}

void edgekit_ssla_run_stage(ssla_network *net, int stage, const ssla_site *sites, const float *inputs, int32_t count,
                            const int32_t *targets, float *outputs, bool merge) {
    const int32_t most = net->model->settings.chunk_rows[stage];
    const size_t input_pitch = (size_t)net->model->layers[2 * stage].input_pitch;
    for (int32_t first = 0, rows; first < count; first += rows) {
        /* A last chunk of a few rows would stream all the weights for little. */
        const int32_t left = count - first;
        rows = left <= most ? left : left < 2 * most ? (left + 1) / 2 : most;
        const float *chunk = inputs + (size_t)first * input_pitch;
        recur(net, 2 * stage, sites + first, chunk, rows, NULL, net->reads);
        read_out(net, 2 * stage, chunk, net->reads, rows, NULL, net->middle, false);
        if (stage == SSLA_STAGES - 1)
            feed_head(net, sites + first, rows);
        else
            feed_stage(net, 2 * stage + 1, sites + first, rows, targets + first, outputs, merge);
    }
}
