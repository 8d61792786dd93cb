/* Ranking by 64-bit keys, in place. */
#ifndef EDGEKIT_HEAP_H
#define EDGEKIT_HEAP_H

#include <stdint.h>
#include <string.h>

/* Keys sort like the value and then by the lower index. */
static inline uint64_t key_of(float value, int32_t index) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits = bits >> 31 ? ~bits : bits | 0x80000000u;
    return (uint64_t)bits << 32 | ~(uint32_t)index;
}

static inline int32_t index_in(uint64_t key) { return (int32_t)~(uint32_t)key; }

static inline float value_in(uint64_t key) {
    uint32_t bits = (uint32_t)(key >> 32);
    bits = bits >> 31 ? bits & 0x7fffffffu : ~bits;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* The heap keeps its lowest key at the root. */
static inline void heap_push(uint64_t *heap, int32_t at, uint64_t key) {
    for (; at > 0 && heap[(at - 1) / 2] > key; at = (at - 1) / 2) heap[at] = heap[(at - 1) / 2];
    heap[at] = key;
}

static inline void heap_replace_root(uint64_t *heap, int32_t size, uint64_t key) {
    int32_t at = 0;
    for (int32_t child = 1; child < size; at = child, child = 2 * at + 1) {
        child += child + 1 < size && heap[child + 1] < heap[child];
        if (heap[child] >= key) break;
        heap[at] = heap[child];
    }
    heap[at] = key;
}

/* Turns a heap into a list with the highest key first. */
static inline void heap_sort(uint64_t *heap, int32_t size) {
    for (int32_t last = size - 1; last > 0; last--) {
        uint64_t lowest = heap[0];
        heap_replace_root(heap, last, heap[last]);
        heap[last] = lowest;
    }
}

#endif
