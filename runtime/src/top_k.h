/* ONNX's TopK. */
#ifndef EDGEKIT_TOP_K_H
#define EDGEKIT_TOP_K_H

#include "common.h"
#include "heap.h"

/* The places of the k largest of each row's `size` values, in order; of the smallest if `sign` is -1. */
static inline edgekit_status edgekit_top_k(const float *values, int64_t rows, int64_t pitch, int32_t size, int32_t k,
                                           int32_t sign, uint64_t *places) {
    if (size < k) return EDGEKIT_BAD_INDEX;
    for (int64_t row = 0; row < rows && k; row++, values += pitch, places += k) {
        for (int32_t i = 0; i < size; i++) {
            const uint64_t key = key_of(values[i] * (float)sign + 0.0f, i); /* the sum makes both zeros alike */
            if (i < k)
                heap_push(places, i, key);
            else if (key > places[0])
                heap_replace_root(places, k, key);
        }
        heap_sort(places, k);
        for (int32_t i = 0; i < k; i++) places[i] = (uint64_t)index_in(places[i]);
    }
    return EDGEKIT_OK;
}

#endif
