/* Seeded numbers, and buffers that let the address sanitiser see any access past them. */
#include "edgekit.h"
#include "expect.h"

#include <string.h>

static uint64_t state = 1;

static uint32_t next(void) { return (uint32_t)((state = state * 6364136223846793005u + 1442695040888963407u) >> 32); }
static float uniform(float low, float high) { return low + (high - low) * (float)(next() >> 8) / (1 << 24); }

/* Not cleared: the core must not count on that. */
static void *exactly(size_t count, size_t size) {
    void *block;
    EXPECT(posix_memalign(&block, EDGEKIT_ALIGNMENT, count * size) == 0);
    return memset(block, 0xff, count * size);
}
