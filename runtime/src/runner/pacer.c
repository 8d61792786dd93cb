#include "pacer.h"

enum { SPIN_NS = 5000000 };

int64_t pacer_now_ns(const pacer *p) { return p->clock_ns() - p->origin_ns; }

bool pacer_admit(pacer *p, int64_t arrival_ns, int64_t next_arrival_ns) {
    const int64_t needed_ns = arrival_ns > p->free_ns ? arrival_ns : p->free_ns;
    const int64_t overdue_ns = pacer_now_ns(p) - needed_ns;
    if (overdue_ns > 0) {
        p->origin_ns += overdue_ns;
        p->paused_ns += overdue_ns;
    } else {
        p->sleep_until_ns(p->origin_ns + needed_ns);
    }
    return pacer_finish(p) < next_arrival_ns;
}

int64_t pacer_finish(pacer *p) { return p->free_ns = pacer_now_ns(p); }

void pacer_resume(pacer *p) {
    const int64_t away_ns = pacer_now_ns(p) - p->free_ns;
    p->origin_ns += away_ns;
    p->paused_ns += away_ns;
}

int64_t pacer_await(const pacer *p, int64_t until_ns) {
    int64_t now_ns = pacer_now_ns(p);
    if (until_ns - now_ns > 2 * SPIN_NS) p->sleep_until_ns(p->origin_ns + until_ns - SPIN_NS);
    while (now_ns < until_ns) now_ns = pacer_now_ns(p);
    return now_ns;
}

int64_t feed_time_ns(const event_feed *feed, int64_t t_us) { return feed->at_ns + (t_us - feed->t_us) * 1000; }

static inline int64_t time_after_next_us(const event_feed *feed) {
    const edgekit_event *event = feed->next;
    return event->x < feed->width && event->y < feed->height && event->t_us > feed->t_us ? event->t_us : feed->t_us;
}

void feed_advance(event_feed *feed, const pacer *p, const edgekit_event *end) {
    const int64_t now_ns = pacer_await(p, feed_time_ns(feed, time_after_next_us(feed)));
    const int64_t passed_us = (now_ns - feed->at_ns) / 1000;
    event_feed ahead = *feed;
    for (; ahead.next < end && time_after_next_us(&ahead) - feed->t_us <= passed_us; ahead.next++)
        ahead.t_us = time_after_next_us(&ahead);
    ahead.at_ns = feed_time_ns(feed, ahead.t_us);
    *feed = ahead;
}
