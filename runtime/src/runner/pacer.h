/* Plays the sensor: holds each scan until its scheduled arrival, and drops it if a newer one has arrived by the time
 * the pipeline is free.
 *
 * Scans are fetched while the pipeline is idle. Where that takes longer than the idle time, the replay's clock stands
 * still, so that slow input neither adds to a latency nor hides a queue. Events leave no idle time, so it stands
 * still for the whole of each fetch. */
#ifndef EDGEKIT_PACER_H
#define EDGEKIT_PACER_H

#include "edgekit.h"

#include <stdbool.h>

/* declarations */

typedef struct {
    int64_t (*clock_ns)(void);
    void (*sleep_until_ns)(int64_t);
    int64_t origin_ns; /* the reading of clock_ns at which the replay's clock is 0 */
    int64_t free_ns;   /* on the replay's clock: since when the pipeline has been idle */
    int64_t paused_ns;
} pacer;

int64_t pacer_now_ns(const pacer *p);
/* Call with the scan in memory. Returns once it has arrived: true to run it, false if it is stale. */
bool pacer_admit(pacer *p, int64_t arrival_ns, int64_t next_arrival_ns);
/* Call when the result is ready. Returns the time. */
int64_t pacer_finish(pacer *p);

/* Sets the clock back to the last pacer_finish. */
void pacer_resume(pacer *p);
/* Spins, because waking from sleep takes longer than an event's budget. Returns the time. */
int64_t pacer_await(const pacer *p, int64_t until_ns);

/* Events that are yet to arrive. Those that step back or lie outside the sensor arrive with the one before. */
typedef struct {
    const edgekit_event *next;
    int32_t width, height;
    int64_t t_us, at_ns; /* the newest sensor time so far, and that time on the replay's clock */
} event_feed;

int64_t feed_time_ns(const event_feed *feed, int64_t t_us);
/* Waits for the next event, and moves past all that have arrived by then, but not past `end`. */
void feed_advance(event_feed *feed, const pacer *p, const edgekit_event *end);

/* end of declarations */
#endif
