#include "pacer.h"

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
