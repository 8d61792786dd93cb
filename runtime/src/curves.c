/* Voxels in the order of a space-filling curve, cut into patches for attention. */
#include "common.h"
#include "simd.h"
#include "voxel_stages.h"

enum { INDEX_BITS = 24, HALF_BITS = 6, MAX_DIGIT_BITS = 11 };

/* Skilling's transform (2004): afterwards the interleaved bits of the three count along Hilbert's curve. */
VINLINE void to_hilbert(vint axes[3], int bits) {
    for (int32_t bit = 1 << (bits - 1); bit > 1; bit >>= 1)
        for (int i = 0; i < 3; i++) {
            const vint inverts = (axes[i] & bit) != 0, exchanged = (axes[0] ^ axes[i]) & (bit - 1) & ~inverts;
            axes[0] ^= exchanged | (inverts & (bit - 1));
            axes[i] ^= exchanged;
        }
    axes[1] ^= axes[0];
    axes[2] ^= axes[1];
    vint parity = axes[2] >> 1;
    for (int shift = 1; shift < 16; shift *= 2) parity ^= parity >> shift;
    for (int i = 0; i < 3; i++) axes[i] ^= parity;
}

/* HALF_BITS of each axis, from `shift` on, with the first axis the most significant. */
VINLINE vint interleave(const vint axes[3], int shift) {
    vint code = {0};
    for (int i = 0; i < 3; i++) {
        vint v = axes[i] >> shift & ((1 << HALF_BITS) - 1);
        v = (v | v << 8) & 0x0f00f;
        v = (v | v << 4) & 0xc30c3;
        code = code << 1 | ((v | v << 2) & 0x49249);
    }
    return code;
}

/* A key is a voxel's distance along the curve, and then its index. */
static void write_keys(const edgekit_lattice *lattice, edgekit_curve curve, int bits, const int32_t *cells,
                       int32_t count, uint64_t *keys) {
    const bool swapped = curve == EDGEKIT_Z_ORDER_SWAPPED || curve == EDGEKIT_HILBERT_SWAPPED;
    for (int32_t first = 0; first < count; first += LANES) {
        const int32_t lanes = MIN(LANES, count - first);
        int32_t at[3][LANES] = {{0}}, low[LANES], high[LANES];
        for (int32_t i = 0; i < lanes; i++) {
            const voxel v = voxel_at(lattice, cells[first + i]);
            at[swapped][i] = v.x, at[!swapped][i] = v.y, at[2][i] = v.z;
        }
        vint axes[3] = {v_load_int(at[0]), v_load_int(at[1]), v_load_int(at[2])};
        if (curve >= EDGEKIT_HILBERT) to_hilbert(axes, bits);
        v_store_int(low, interleave(axes, 0));
        v_store_int(high, interleave(axes, HALF_BITS));
        for (int32_t i = 0; i < lanes; i++)
            keys[first + i] =
                ((uint64_t)high[i] << 3 * HALF_BITS | (uint64_t)low[i]) << INDEX_BITS | (uint64_t)(first + i);
    }
}

/* A radix sort between the two halves of `keys`. Returns the half that holds the result. */
static const uint64_t *sort_keys(uint64_t *keys, int32_t count, int code_bits) {
    const int passes = (code_bits + MAX_DIGIT_BITS - 1) / MAX_DIGIT_BITS, digit = (code_bits + passes - 1) / passes;
    const uint32_t mask = (1u << digit) - 1;
    uint64_t *from = keys, *to = keys + count;
    for (int shift = INDEX_BITS; shift < INDEX_BITS + code_bits; shift += digit) {
        int32_t next[(1 << MAX_DIGIT_BITS) + 1];
        memset(next, 0, (mask + 2) * sizeof *next);
        for (int32_t i = 0; i < count; i++) next[(from[i] >> shift & mask) + 1]++;
        for (uint32_t i = 0; i < mask; i++) next[i + 1] += next[i];
        for (int32_t i = 0; i < count; i++) to[next[from[i] >> shift & mask]++] = from[i];
        uint64_t *spare = from;
        from = to, to = spare;
    }
    return from;
}

edgekit_status edgekit_serialise(const edgekit_lattice *lattice, edgekit_curve curve, int32_t patch,
                                 const int32_t *cells, int32_t count, uint64_t *keys, int32_t *patches,
                                 int32_t *patch_count, int32_t *places) {
    int bits = 1;
    while (1 << bits < MAX(MAX(lattice->size[0], lattice->size[1]), lattice->size[2])) bits++;
    write_keys(lattice, curve, bits, cells, count, keys);
    const uint64_t *sorted = sort_keys(keys, count, 3 * bits);
    for (int32_t i = 0; i < count; i++) {
        patches[i] = (int32_t)(sorted[i] & ((1u << INDEX_BITS) - 1));
        places[patches[i]] = i;
    }
    *patch_count = (count + patch - 1) / patch;
    for (int32_t i = count; i % patch; i++) patches[i] = i < patch ? -1 : patches[i - patch];
    return EDGEKIT_OK;
}
