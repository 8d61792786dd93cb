#pragma once
#include <stdio.h>
#include <stdlib.h>

/* Runs a stage's parts one by one and backwards, so that a part spoils any later one that it writes into. */
#define IN_PARTS(parts, stage, ...)                                                                                    \
    for (int32_t part_ = (parts); part_ > 0; part_--) EXPECT(stage(__VA_ARGS__, part_ - 1, part_) == EDGEKIT_OK)

#define EXPECT(condition)                                                                                              \
    do {                                                                                                               \
        if (!(condition)) {                                                                                            \
            fprintf(stderr, "line %d: %s\n", __LINE__, #condition);                                                    \
            exit(1);                                                                                                   \
        }                                                                                                              \
    } while (0)
