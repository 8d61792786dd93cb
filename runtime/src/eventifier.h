/* edgekit_eventifier_push in three steps, of which threads can share the second. */
#ifndef EDGEKIT_EVENTIFIER_H
#define EDGEKIT_EVENTIFIER_H

#include "vgeometry.h"

/* Where the next scan's points go, padded to whole vectors. They stay there, unchanged, as the reference. */
quad *edgekit_eventifier_inbox(edgekit_eventifier *eventifier);
/* `pose` may be null. */
void edgekit_eventifier_begin(edgekit_eventifier *eventifier, int32_t count, const rigid *pose);
/* Parts [begin, end) of EDGEKIT_PARTS. Unless `scan` is null, their points are first copied from it. */
void edgekit_eventifier_classify(edgekit_eventifier *eventifier, const edgekit_scan *scan, edgekit_point_events *out,
                                 int32_t begin, int32_t end);
/* The last step has two halves, which may run at once: it completes `out`, and makes the scan the reference. */
void edgekit_eventifier_collect(const edgekit_eventifier *eventifier, edgekit_point_events *out);
void edgekit_eventifier_remember(edgekit_eventifier *eventifier);

#endif
