/* Arena carving and rigid transforms. */
#ifndef EDGEKIT_COMMON_H
#define EDGEKIT_COMMON_H

#include "edgekit.h"

#include <stdbool.h>

#define PI 3.14159265358979323846
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        edgekit_status status_ = (call);                                                                               \
        if (status_ != EDGEKIT_OK) return status_;                                                                     \
    } while (0)

/* Squared range of the farthest valid point; products of such values stay finite in float. */
#define MAX_RANGE_M2 1e12f

/* With a null base it only measures, so one function both sizes and lays out an arena. */
typedef struct {
    char *base;
    size_t used;
} carver;

static inline void *carve(carver *from, size_t bytes) {
    size_t at = from->used;
    from->used += (bytes + EDGEKIT_ALIGNMENT - 1) / EDGEKIT_ALIGNMENT * EDGEKIT_ALIGNMENT;
    return from->base ? from->base + at : NULL;
}

static inline edgekit_status check_arena(const void *arena, size_t bytes, size_t needed) {
    if (!arena) return EDGEKIT_NULL_POINTER;
    if ((uintptr_t)arena % EDGEKIT_ALIGNMENT) return EDGEKIT_ARENA_MISALIGNED;
    return bytes < needed ? EDGEKIT_ARENA_TOO_SMALL : EDGEKIT_OK;
}

/* Zero if time has not advanced. It cannot overflow. */
static inline uint64_t elapsed_us(int64_t from_us, int64_t to_us) {
    return to_us > from_us ? (uint64_t)to_us - (uint64_t)from_us : 0;
}

/* The top three rows of a 4x4 matrix. */
typedef struct {
    double m[3][4];
} rigid;

rigid edgekit_rigid_from(const double *pose);
rigid edgekit_rigid_shift(double x, double y, double z);
rigid edgekit_rigid_rpy(const float *rpy_deg);
rigid edgekit_rigid_multiply(rigid a, rigid b);
rigid edgekit_rigid_invert(rigid a);
/* Checks the pointers, the stride and the pose. */
edgekit_status edgekit_check_scan(const edgekit_scan *scan);

#endif
