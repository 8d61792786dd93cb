/* Prophesee's EVT2 and EVT3 streams. A word has its type in the top four bits. */
#include "common.h"
#include "simd.h"

#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "words and events are read and written as integers");

enum { EVT2_OFF = 0, EVT2_ON = 1 };
enum { EVT3_ROW = 0, EVT3_EVENT = 2, EVT3_BASE = 3, EVT3_VECTOR_12 = 4, EVT3_VECTOR_8 = 5, EVT3_TIME_LOW = 6 };
enum { TIME_HIGH = 8 }; /* in both formats */

#define BIT(n) (1u << (n))
#define MAX_REVERSAL_US 65536 /* across a rollover; a longer step is taken forwards */
#define MAX_VECTOR_X 32768    /* outside every sensor, and far from wrapping round into it */
#define EAGER_EVENTS 4

/* What is left to read and to fill. */
typedef struct {
    const uint8_t *in, *in_end;
    edgekit_event *out, *out_end;
} cursor;

static inline uint32_t load_word(const uint8_t *from, size_t bytes) {
    uint32_t word = 0;
    memcpy(&word, from, bytes);
    return word;
}

/* x, y and p go out as one integer, so that an event is two stores. */
static inline uint64_t address(uint32_t x, uint32_t y, uint32_t p) { return x | y << 16 | (uint64_t)p << 32; }

static inline void store_event(edgekit_event *to, int64_t t_us, uint64_t xyp) {
    to->t_us = t_us;
    memcpy((char *)to + offsetof(edgekit_event, x), &xyp, sizeof xyp);
}

/* The full time for a clock that rolls over every period_us, a power of two. */
static inline int64_t extend_time(int64_t previous_us, int64_t wrapped_us, int64_t period_us) {
    int64_t step = wrapped_us - (previous_us & (period_us - 1));
    if (step <= -period_us / 2)
        step += period_us;
    else if (step >= period_us - MAX_REVERSAL_US && previous_us >= period_us)
        step -= period_us;
    return (previous_us + step) & (INT64_MAX >> 1); /* so that no input can overflow it */
}

/* The end of the words that are sure to fit, at one event each. */
static inline const uint8_t *safe_end(const cursor *at, size_t word_bytes) {
    return at->in + word_bytes * MIN((size_t)(at->in_end - at->in) / word_bytes, (size_t)(at->out_end - at->out));
}

static void decode_evt2(edgekit_evt_decoder *decoder, cursor *from) {
    cursor at = *from;
    int64_t high_us = decoder->high_us;
    for (const uint8_t *end; (end = safe_end(&at, 4)) != at.in;) {
        for (; at.in != end; at.in += 4) {
            uint32_t word = load_word(at.in, 4), type = word >> 28;
            store_event(at.out, high_us + (word >> 22 & 63), address(word >> 11 & 2047, word & 2047, type));
            at.out += type <= EVT2_ON;
            if (type == TIME_HIGH) high_us = extend_time(high_us, (int64_t)(word & 0xfffffff) << 6, INT64_C(1) << 34);
        }
    }
    decoder->high_us = high_us;
    *from = at;
}

/* Writes an event for each bit that there is room for, and returns the other bits. */
static inline uint32_t expand_vector(cursor *at, uint32_t bits, int64_t t_us, uint64_t first) {
    /* Most vectors hold a few events. Writing a fixed number saves the mispredicted end of a short loop. */
    if (at->out_end - at->out >= EAGER_EVENTS) {
#pragma GCC unroll 4
        for (int i = 0; i < EAGER_EVENTS; i++) {
            store_event(at->out, t_us, first + (unsigned)__builtin_ctzll(bits | UINT64_C(1) << 32));
            at->out += bits != 0;
            bits &= bits - 1;
        }
    }
    for (; bits && at->out != at->out_end; bits &= bits - 1)
        store_event(at->out++, t_us, first + (unsigned)__builtin_ctz(bits));
    return bits;
}

/* Most words are rows, single events and times, in no predictable order. This takes them a vector at a time, up to
 * the first other word, and gives what decode_evt3_word would. */
static inline void decode_evt3_run(edgekit_evt_decoder *state, cursor *at) {
    int32_t same_high = TIME_HIGH << 12 | (int32_t)(state->high_us >> 12 & 4095);
    vint high_half = v_splat_int((int32_t)(state->high_us >> 32));
    while (at->in_end - at->in >= 2 * LANES && at->out_end - at->out >= LANES) {
        vint word = v_load_uint16(at->in), type = word >> 12, value = word & 2047;
        vint is_row = type == EVT3_ROW, is_event = type == EVT3_EVENT, is_low = type == EVT3_TIME_LOW;
        int length = __builtin_ctz(~v_bits(is_row | is_event | is_low | (word == same_high)));
        if (!length) return;

        /* With its lane's number on top, the newest row is the largest. */
        vint rows = v_select_int(is_row, (v_iota() + 1) << 11 | value, v_splat_int(state->y));
        vint y = v_running(v_max_int, rows) & 2047;
        vint low_us = v_max_int(v_running(v_max_int, is_low & word & 4095), v_splat_int(state->low_us));
        vint ends = v_running(v_add_int, is_event & 4); /* in floats, four to an event */
        int32_t starts[LANES];
        v_store_int(starts, ends - (is_event & 4));
        /* A lane without an event is written too, where the next one covers it. */
        vpoint events = {(vfloat)((int32_t)state->high_us | low_us), (vfloat)high_half, (vfloat)(value | y << 16),
                         (vfloat)(word >> 11 & 1)};
        v_store_points((float *)at->out, starts, events);

        uint32_t held = v_bits(is_low & ((word & 4095) < low_us)) & (BIT(length) - 1);
        if (held) state->steps_held += __builtin_popcount(held);
        state->y = y[length - 1];
        state->low_us = low_us[length - 1];
        at->out += ends[length - 1] / 4;
        at->in += 2 * length;
        if (length < LANES) return;
    }
}

/* Sensors send a base and then vectors of 12, 12 and 8 pixels, which are one of 32. */
static inline void join_vectors(edgekit_evt_decoder *state, cursor *at) {
    if (at->in_end - at->in < 6) return;
    uint32_t a = load_word(at->in, 2), b = load_word(at->in + 2, 2), c = load_word(at->in + 4, 2);
    if (a >> 12 != EVT3_VECTOR_12 || b >> 12 != EVT3_VECTOR_12 || c >> 12 != EVT3_VECTOR_8) return;
    state->pending = (a & 4095) | (b & 4095) << 12 | c << 24;
    state->pending_width = 32;
    at->in += 6;
}

/* Needs a word to read and room for an event. A vector's events are left pending. */
static inline void decode_evt3_word(edgekit_evt_decoder *state, cursor *at) {
    uint32_t word = load_word(at->in, 2), type = word >> 12;
    at->in += 2;
    if (type == EVT3_BASE) {
        state->vector_x = word & 2047;
        state->vector_p = word >> 11 & 1;
        state->seen |= BIT(EVT3_BASE);
        join_vectors(state, at);
    } else if (type == EVT3_VECTOR_12 || type == EVT3_VECTOR_8) {
        uint32_t width = type == EVT3_VECTOR_12 ? 12 : 8, bits = word & (BIT(width) - 1);
        if (state->seen & BIT(EVT3_BASE)) {
            state->pending = bits;
            state->pending_width = width;
        } else {
            state->skipped += __builtin_popcount(bits);
        }
    } else if (type == TIME_HIGH) {
        int64_t high_us = extend_time(state->high_us, (word & 4095) << 12, 1 << 24);
        if (high_us != state->high_us) state->low_us = 0;
        state->high_us = high_us;
    } else if (type == EVT3_TIME_LOW) {
        /* Real sensors now and then send one too early, and then carry on from where they were. */
        state->steps_held += (word & 4095) < state->low_us;
        state->low_us = MAX(state->low_us, word & 4095);
    } else if (type == EVT3_ROW) {
        state->y = word & 2047;
    } else if (type == EVT3_EVENT) {
        store_event(at->out++, state->high_us + state->low_us, address(word & 2047, state->y, word >> 11 & 1));
    }
}

static void decode_evt3(edgekit_evt_decoder *decoder, cursor *from) {
    edgekit_evt_decoder state = *decoder; /* a copy stays in registers, as no event can alias it */
    cursor at = *from;
    for (;;) {
        if (state.pending_width) {
            uint64_t first = address(state.vector_x, state.y, state.vector_p);
            state.pending = expand_vector(&at, state.pending, state.high_us + state.low_us, first);
            if (state.pending) break;
            state.vector_x = MIN(state.vector_x + state.pending_width, MAX_VECTOR_X);
            state.pending_width = 0;
        }
        decode_evt3_run(&state, &at);
        if (safe_end(&at, 2) == at.in) break;
        decode_evt3_word(&state, &at);
    }
    *decoder = state;
    *from = at;
}

static size_t word_bytes(const edgekit_evt_decoder *decoder) { return decoder->format == EDGEKIT_EVT2 ? 4 : 2; }

/* Decodes whole words. A stream may be joined anywhere, so events count only once their time and row are known. */
static void decode_words(edgekit_evt_decoder *decoder, cursor *at) {
    bool is_evt2 = decoder->format == EDGEKIT_EVT2;
    void (*decode)(edgekit_evt_decoder *, cursor *) = is_evt2 ? decode_evt2 : decode_evt3;
    uint32_t needed = BIT(TIME_HIGH) | (is_evt2 ? 0 : BIT(EVT3_ROW));
    for (size_t bytes = word_bytes(decoder); needed & ~decoder->seen && safe_end(at, bytes) != at->in;) {
        edgekit_event discarded[12];
        cursor word = {at->in, at->in + bytes, discarded, discarded + 12};
        uint32_t type = at->in[bytes - 1] >> 4;
        if (type == TIME_HIGH && !(decoder->seen & BIT(TIME_HIGH))) decoder->low_us = decoder->steps_held = 0;
        decode(decoder, &word);
        decoder->skipped += word.out - discarded;
        decoder->seen |= BIT(type);
        at->in += bytes;
    }
    decode(decoder, at);
}

/* Moves input into the word that a chunk's end has split. */
static void keep_partial(edgekit_evt_decoder *decoder, cursor *at) {
    while ((size_t)decoder->partial_bytes < word_bytes(decoder) && at->in != at->in_end)
        decoder->partial[decoder->partial_bytes++] = *at->in++;
}

static void decode_bytes(edgekit_evt_decoder *decoder, cursor *at) {
    if (decoder->partial_bytes) {
        keep_partial(decoder, at);
        uint8_t bytes[sizeof decoder->partial];
        memcpy(bytes, decoder->partial, sizeof bytes);
        cursor word = {bytes, bytes + decoder->partial_bytes, at->out, at->out_end};
        decode_words(decoder, &word);
        at->out = word.out;
        if (word.in == bytes) return;
        decoder->partial_bytes = 0;
    }
    decode_words(decoder, at);
    if (at->out != at->out_end) keep_partial(decoder, at);
}

edgekit_status edgekit_evt_init(edgekit_evt_decoder *decoder, edgekit_evt_format format) {
    if (!decoder) return EDGEKIT_NULL_POINTER;
    if (decoder->struct_size != sizeof *decoder) return EDGEKIT_BAD_STRUCT_SIZE;
    if (format != EDGEKIT_EVT2 && format != EDGEKIT_EVT3) return EDGEKIT_BAD_ARGUMENT;
    *decoder = (edgekit_evt_decoder){.struct_size = sizeof *decoder, .format = format};
    return EDGEKIT_OK;
}

edgekit_status edgekit_evt_decode(edgekit_evt_decoder *decoder, const void *data, size_t bytes, size_t *bytes_used,
                                  edgekit_event *events, size_t capacity, size_t *count) {
    if (!decoder || (!data && bytes) || !bytes_used || !events || !count) return EDGEKIT_NULL_POINTER;
    if (decoder->struct_size != sizeof *decoder) return EDGEKIT_BAD_STRUCT_SIZE;
    if (!capacity || (decoder->format != EDGEKIT_EVT2 && decoder->format != EDGEKIT_EVT3)) return EDGEKIT_BAD_ARGUMENT;
    const uint8_t *start = data ? data : (const uint8_t *)"";
    cursor at = {start, start + bytes, events, events + capacity};
    decode_bytes(decoder, &at);
    *bytes_used = (size_t)(at.in - start);
    *count = (size_t)(at.out - events);
    return EDGEKIT_OK;
}
