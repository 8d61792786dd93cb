/* An event model of any settings. Its products are cheap stand-ins that touch the memory which compiled ones do. */
#pragma once
#include "fuzz.h"
#include "ssla.h"

enum { MOST_WIDTH = 64, HEAD = 2 * SSLA_STAGES };
typedef enum { GATE, VALUE, QUERY, OUT, RESIDUAL, HIDDEN, PREDICT } product_kind;

static edgekit_ssla_model model;
static float head_bias; /* may be anything, as a broken network's output may */

static int32_t whole_lines(int32_t floats) { return (floats + 15) / 16 * 16; }

/* Only the first `depth` numbers of an input row count: the padding after them is arbitrary. */
__attribute__((no_sanitize("address", "undefined", "coverage"))) static void
multiply(product_kind kind, const float *in, int32_t in_pitch, int32_t depth, float *out, int32_t pitch, int64_t rows) {
    if (!rows) return;
    EXPECT(!__asan_region_is_poisoned((void *)in, (size_t)((rows - 1) * in_pitch + depth) * sizeof *in));
    EXPECT(!__asan_region_is_poisoned(out, (size_t)(rows * pitch) * sizeof *out));
    for (; rows; rows--, in += in_pitch, out += pitch) {
        const float sum = in[0] + 0.7f * in[depth / 2] - 0.4f * in[depth - 1], unit = sum / (1 + fabsf(sum));
        for (int32_t i = 0; i < pitch; i++) {
            const float value = unit * (float)(i * 5 % 8 - 3) / 4;
            out[i] = kind == GATE ? 0.5f + 0.4f * value : kind == QUERY ? out[i] * value : value;
        }
        for (int32_t i = 0; kind == PREDICT && i < pitch; i++) out[i] = 3 * out[i] + head_bias;
    }
}

static void layer_product(int index, product_kind kind, const float *in, float *out, int64_t rows) {
    const edgekit_ssla_layer *l = &model.layers[index];
    const int32_t inputs = index ? model.layers[index - 1].width : SSLA_FEATURES;
    if (kind == OUT)
        multiply(kind, in, l->wide_pitch, l->side * l->side * l->width, out, l->pitch, rows);
    else
        multiply(kind, in, l->input_pitch, inputs, out, kind == RESIDUAL ? l->pitch : l->wide_pitch, rows);
}

static void hidden(const float *in, float *out, int64_t rows) {
    const edgekit_ssla_layer *last = &model.layers[HEAD - 1];
    multiply(HIDDEN, in, last->pitch, last->width, out, model.settings.hidden_pitch, rows);
}

static void predict(const float *in, float *out, int64_t rows) {
    const int32_t pitch = model.settings.hidden_pitch;
    multiply(PREDICT, in, pitch, pitch, out, model.settings.raw_pitch, rows);
}

/* A product has no argument for its layer, so each needs a function of its own. */
#define PRODUCT(i, kind)                                                                                               \
    static void kind##_##i(const float *in, float *out, int64_t rows) { layer_product(i, kind, in, out, rows); }
#define PRODUCTS(i) PRODUCT(i, GATE) PRODUCT(i, VALUE) PRODUCT(i, QUERY) PRODUCT(i, OUT) PRODUCT(i, RESIDUAL)
#define LAYER(i) {.gate = GATE_##i, VALUE_##i, QUERY_##i, OUT_##i, RESIDUAL_##i},
#define EACH_LAYER(DO) DO(0) DO(1) DO(2) DO(3) DO(4) DO(5) DO(6) DO(7)
EACH_LAYER(PRODUCTS)

/* Within the ranges that a pipeline file allows. */
static edgekit_ssla_settings any_settings(void) {
    edgekit_ssla_settings s = {
        .windowed = chance(2),
        .max_window_events = 1 + next() % 700,
        .window_us = ONE_OF(int64_t, 100000, 0, 30, 10000000),
        .expire_us = ONE_OF(int64_t, 100000, 0, 30, 1000000000000),
        .budget_ns = ONE_OF(int64_t, 200000, 1000, 1000000000),
        .hidden_pitch = 32,
        .head = {1 + next() % 13, 1 + next() % 9, ONE_OF(float, 0.1f, 1e-6f, 0.9f), next() % 5 / 4.0f, chance(2),
                 chance(2)},
    };
    s.raw_pitch = whole_lines(EDGEKIT_BOX_CHANNELS + s.head.classes);
    for (int stage = 0; stage < SSLA_STAGES; stage++) s.chunk_rows[stage] = ONE_OF(int32_t, 36, 72);
    if (chance(2))
        s.front_end = (edgekit_front_end){
            ONE_OF(int32_t, 87, 0, 1, 9, 4096),    ONE_OF(float, 0.16f, 0, 1000), ONE_OF(float, 50000, 0, 1e-3f, 1e8f),
            ONE_OF(float, 150000, 0, 1e-3f, 1e9f), ONE_OF(float, 5, 0, 1000),     ONE_OF(float, 90000, 0, 1e-3f, 1e9f)};
    return s;
}

static void choose_model(void) {
    static float scale[MOST_WIDTH], shift[MOST_WIDTH];
    static const char *const classes[16] = {"0", "1", "2", "3", "4", "5", "6", "7", "8", "9", "10", "11", "12"};
    for (int i = 0; i < MOST_WIDTH; i++) scale[i] = 1, shift[i] = (float)(i % 3) / 10;
    model = (edgekit_ssla_model){any_settings(), {EACH_LAYER(LAYER)}, hidden, predict, classes};
    head_bias = chance(8) ? any_float() : 0;
    int32_t width = ONE_OF(int32_t, 12, 16, 24, 32), inputs = SSLA_FEATURES;
    for (int i = 0; i < HEAD; inputs = width, i++) {
        if (i && i % 2 == 0 && 2 * width <= MOST_WIDTH && chance(3)) width *= 2;
        edgekit_ssla_layer *l = &model.layers[i];
        l->side = i ? 3 : 1, l->width = width, l->scale = scale, l->shift = shift;
        l->input_pitch = i ? whole_lines(inputs) : inputs;
        l->pitch = whole_lines(width), l->wide_pitch = whole_lines(l->side * l->side * width);
        if (inputs == width) l->residual = NULL;
    }
}
