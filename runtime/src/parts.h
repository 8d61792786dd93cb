/* How a stage's work falls into the parts or halves of stages.h. */
#ifndef EDGEKIT_PARTS_H
#define EDGEKIT_PARTS_H

#include "simd.h"
#include "stages.h"

/* The first of `count` rows that belongs to a part. Parts hold whole blocks of `multiple` rows. */
static inline int32_t part_start(int32_t count, int32_t multiple, int32_t part) {
    const int64_t start = ((int64_t)count + multiple - 1) / multiple * part / EDGEKIT_PARTS * multiple;
    return start < count ? (int32_t)start : count;
}

/* Where many points update one target, each half of the targets looks through all the points for its own. */
static inline int32_t half_start(int32_t count, int32_t half) {
    return (int32_t)((int64_t)count * half / EDGEKIT_HALVES);
}

/* A bit for each of the vector of `count` targets at `first` that lies in [low, high). */
VINLINE uint32_t v_bits_between(const int32_t *targets, int32_t first, int32_t count, int32_t low, int32_t high) {
    const vint target = v_load_int(targets + first);
    return v_bits((target >= low) & (target < high) & (v_iota() + first < count));
}

#endif
