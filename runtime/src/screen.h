/* What happens to a scan before the eventifier: screening, the capacity and the height over the ground. */
#ifndef EDGEKIT_SCREEN_H
#define EDGEKIT_SCREEN_H

#include "vgeometry.h"

/* Writes x, y, z and the raw intensity of the usable points, the nearest if there are more than `capacity`, and
 * returns their number. `points` has room for capacity + LANES. */
int32_t edgekit_screen(const edgekit_sensor *sensor, const edgekit_scan *scan, quad *points, int32_t capacity,
                       edgekit_frame *frame);
/* The height of the origin over the ground, after `level`; NaN if the scan shows too little of the ground. */
float edgekit_measure_height(const quad *points, int32_t count, const transform *level);

#endif
