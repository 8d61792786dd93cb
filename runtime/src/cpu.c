/* The processor check. Built for the baseline instruction set. */
#include "bundle.h"

#include <stdbool.h>
#include <string.h>

#if defined(__x86_64__)
#include <cpuid.h>

enum { EBX = 1, ECX = 2, OS_SAVES_YMM = 0x06, OS_SAVES_ZMM = 0xe6, OSXSAVE_BIT = 27 };

static bool cpuid_bit(unsigned leaf, int reg, int bit) {
    unsigned r[4];
    return __get_cpuid_count(leaf, 0, &r[0], &r[1], &r[2], &r[3]) && r[reg] >> bit & 1;
}

static unsigned saved_state(void) {
    unsigned low = 0, high;
    if (cpuid_bit(1, ECX, OSXSAVE_BIT)) __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}

static bool has_feature(const char *name) {
    static const struct {
        const char *name;
        unsigned leaf;
        int reg, bit;
        unsigned state;
    } known[] = {
        {"sse4_2", 1, ECX, 20, 0},
        {"popcnt", 1, ECX, 23, 0},
        {"bmi2", 7, EBX, 8, 0},
        {"fma", 1, ECX, 12, OS_SAVES_YMM},
        {"avx2", 7, EBX, 5, OS_SAVES_YMM},
        {"avx512f", 7, EBX, 16, OS_SAVES_ZMM},
        {"avx512dq", 7, EBX, 17, OS_SAVES_ZMM},
        {"avx512cd", 7, EBX, 28, OS_SAVES_ZMM},
        {"avx512bw", 7, EBX, 30, OS_SAVES_ZMM},
        {"avx512vl", 7, EBX, 31, OS_SAVES_ZMM},
    };
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (strcmp(name, known[i].name) == 0)
            return cpuid_bit(known[i].leaf, known[i].reg, known[i].bit) &&
                   (saved_state() & known[i].state) == known[i].state;
    return false;
}
#else
/* Every 64-bit Arm processor has NEON. */
static bool has_feature(const char *name) { return strcmp(name, "asimd") == 0; }
#endif

const char *edgekit_missing_cpu_feature(const edgekit_bundle *bundle) {
    for (const char *const *name = bundle ? bundle->cpu_features : NULL; name && *name; name++)
        if (!has_feature(*name)) return *name;
    return NULL;
}
