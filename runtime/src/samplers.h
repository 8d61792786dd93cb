/* The two ways to thin a scan, and what they share. */
#ifndef EDGEKIT_SAMPLERS_H
#define EDGEKIT_SAMPLERS_H

#include "vgeometry.h"

/* Each plane is readable and finite for a vector past `count`. */
typedef struct {
    float *x, *y, *z;
    int32_t count;
} planes;

/* Both need more points than `wanted`. They write the rows that they choose and return their number. */

/* `order` lists the rows with near ones together, and is cut down in place: to `wanted`, unless fewer differ. */
int32_t edgekit_farthest_points(const planes *points, int32_t wanted, void *scratch, int32_t *order);
size_t edgekit_farthest_bytes(int32_t points);

/* The first point of each voxel, with a size that leaves about `wanted`. */
int32_t edgekit_voxel_points(const planes *points, int32_t wanted, void *scratch, int32_t *rows);
size_t edgekit_voxel_bytes(int32_t points);

#endif
