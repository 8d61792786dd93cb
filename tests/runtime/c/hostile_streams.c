/* Random bytes through the EVT decoder, for the sanitisers. Every chunk and output is a block of its exact size. */
#include "edgekit.h"
#include "expect.h"

#include <string.h>

enum { BYTES = 20000, MAX_EVENTS = 6 * BYTES };

static size_t decode(edgekit_evt_format format, const uint8_t *data, int max_bytes, int max_room, edgekit_event *all) {
    edgekit_evt_decoder decoder = {.struct_size = sizeof decoder};
    EXPECT(edgekit_evt_init(&decoder, format) == EDGEKIT_OK);
    size_t total = 0;
    for (size_t at = 0, count = 0, room = 1; at < BYTES || count == room;) {
        size_t bytes = (size_t)rand() % (max_bytes + 1), used;
        if (bytes > BYTES - at) bytes = BYTES - at;
        room = 1 + (size_t)rand() % max_room;
        uint8_t *chunk = bytes ? memcpy(malloc(bytes), data + at, bytes) : NULL;
        edgekit_event *events = malloc(room * sizeof *events);
        EXPECT(edgekit_evt_decode(&decoder, chunk, bytes, &used, events, room, &count) == EDGEKIT_OK);
        EXPECT(used <= bytes && count <= room && (used == bytes || count == room));
        memcpy(all + total, events, count * sizeof *events);
        at += used;
        total += count;
        free(chunk);
        free(events);
    }
    return total;
}

static void misuse(void) {
    edgekit_evt_decoder decoder = {0};
    edgekit_event event;
    size_t used, count;
    EXPECT(edgekit_evt_init(NULL, EDGEKIT_EVT3) == EDGEKIT_NULL_POINTER);
    EXPECT(edgekit_evt_init(&decoder, EDGEKIT_EVT3) == EDGEKIT_BAD_STRUCT_SIZE);
    decoder.struct_size = sizeof decoder;
    EXPECT(edgekit_evt_decode(&decoder, "ab", 2, &used, &event, 1, &count) == EDGEKIT_BAD_ARGUMENT);
    EXPECT(edgekit_evt_init(&decoder, 1) == EDGEKIT_BAD_ARGUMENT);
    EXPECT(edgekit_evt_init(&decoder, EDGEKIT_EVT3) == EDGEKIT_OK);
    EXPECT(edgekit_evt_decode(&decoder, NULL, 2, &used, &event, 1, &count) == EDGEKIT_NULL_POINTER);
    EXPECT(edgekit_evt_decode(&decoder, "ab", 2, &used, &event, 0, &count) == EDGEKIT_BAD_ARGUMENT);
}

int main(int argc, char **argv) {
    static uint8_t data[BYTES];
    static edgekit_event whole[MAX_EVENTS], split[MAX_EVENTS];
    EXPECT(argc == 2);
    srand((unsigned)atoi(argv[1]));
    misuse();
    for (int round = 0; round < 40; round++) {
        /* Every other pair of rounds leans towards the types that long runs and vectors are made of. */
        static const uint8_t likely[] = {0, 2, 2, 2, 2, 6, 3, 4, 4, 5};
        for (int i = 0; i < BYTES; i++)
            data[i] = (uint8_t)(round & 2 && i % 2 && rand() % 50 ? likely[rand() % 10] << 4 | rand() % 16 : rand());
        edgekit_evt_format format = round % 2 ? EDGEKIT_EVT2 : EDGEKIT_EVT3;
        size_t count = decode(format, data, 4 * BYTES, MAX_EVENTS, whole);
        EXPECT(count && count == decode(format, data, 1 + round * round, 1 + rand() % 60, split));
        EXPECT(!memcmp(whole, split, count * sizeof *whole));
    }
    return 0;
}
