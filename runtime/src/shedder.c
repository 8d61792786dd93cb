#include "shedder.h"
#include "common.h"

#include <string.h>

enum {
    GRACE_BUDGETS = 40, /* a backlog shorter than this is worked off: a hiccup is no reason to lose events */
    COLD_EVENTS = 4096, /* from zero state, most events cross every stage and cost several times as much */
    TRUSTED_EVENTS = 256,
    REMEMBERED_EVENTS = 2048,
    MAX_SURPRISE = 4 /* a round that takes longer than this many times the estimate was interrupted */
};

void edgekit_shedder_start(shedder *s, const edgekit_view *view, int64_t budget_ns) {
    *s = (shedder){.budget_ns = (double)budget_ns,
                   .column_scale = (SHED_SIDE << 16) / (uint32_t)view->width,
                   .row_scale = (SHED_SIDE << 16) / (uint32_t)view->height};
    /* Staggered, so that regions with equal shares take turns. */
    for (int i = 0; i < SHED_REGIONS; i++) s->credits[i] = (float)(i * 27 % SHED_REGIONS) / SHED_REGIONS;
}

static double cost_ns(const shedder *s) { return s->served < TRUSTED_EVENTS ? 0 : s->spent_ns / s->served; }

void edgekit_shedder_served(shedder *s, int32_t events, int64_t elapsed_ns) {
    if (s->since_reset < COLD_EVENTS) {
        s->since_reset += events;
        return;
    }
    const double kept = (double)REMEMBERED_EVENTS / (REMEMBERED_EVENTS + events);
    const double most_ns = s->budget_ns + MAX_SURPRISE * events * cost_ns(s);
    s->spent_ns = s->spent_ns * kept + (cost_ns(s) ? MIN((double)elapsed_ns, most_ns) : (double)elapsed_ns);
    s->served = s->served * kept + events;
}

void edgekit_shedder_idled(shedder *s, int64_t idle_ns) { s->debt_ns = MAX(s->debt_ns - (double)MAX(idle_ns, 0), 0); }

int32_t edgekit_shedder_allowance(shedder *s, int32_t queued, int64_t waited_ns) {
    const double needed_ns = queued * cost_ns(s), grace_ns = GRACE_BUDGETS * s->budget_ns;
    /* What arrives during this round waits for it and for the next, so two rounds and their spread share a budget. */
    const double allowed_ns = s->budget_ns / 3;
    const bool fits = needed_ns <= MAX(allowed_ns, 0.75 * s->budget_ns - (double)waited_ns);
    if (fits || (needed_ns <= grace_ns && s->debt_ns == 0)) return queued;
    s->debt_ns = s->debt_ns ? MIN(s->debt_ns + needed_ns - allowed_ns, grace_ns) : grace_ns;
    return (int32_t)MAX(allowed_ns / cost_ns(s), 1);
}

/* Max-min fair: quiet regions keep all their events, and the busy ones share the rest equally. */
void edgekit_shedder_share(shedder *s, int32_t allowance) {
    float level = 0;
    for (int32_t busy = SHED_REGIONS + 1;;) {
        int32_t left = allowance, now_busy = 0;
        for (int i = 0; i < SHED_REGIONS; i++) {
            now_busy += (float)s->counts[i] > level;
            left -= (float)s->counts[i] > level ? 0 : s->counts[i];
        }
        if (!now_busy || now_busy >= busy) break;
        busy = now_busy;
        level = (float)left / (float)busy;
    }
    for (int i = 0; i < SHED_REGIONS; i++) s->shares[i] = (float)s->counts[i] > level ? level / (float)s->counts[i] : 1;
    memset(s->counts, 0, sizeof s->counts);
}
