#include "shedder.h"
#include "common.h"

#include <string.h>

enum {
    GRACE_BUDGETS = 40, /* a backlog shorter than this is worked off: a hiccup is no reason to lose events */
    COLD_EVENTS = 4096, /* from zero state, most events cross every stage and cost several times as much */
    BATCHED_EVENTS = 128,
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

static double cost_ns(const cost *c) { return c->events < TRUSTED_EVENTS ? 0 : c->spent_ns / c->events; }

static void learn(cost *c, int32_t events, double elapsed_ns, double budget_ns) {
    const double kept = (double)REMEMBERED_EVENTS / (REMEMBERED_EVENTS + events);
    const double most_ns = cost_ns(c) ? budget_ns + MAX_SURPRISE * events * cost_ns(c) : elapsed_ns;
    *c = (cost){c->spent_ns * kept + MIN(elapsed_ns, most_ns), c->events * kept + events};
}

/* Overload is judged by this. The small rounds of shedding cost more, and would keep it going for ever. */
static double backlog_cost_ns(const shedder *s) {
    return cost_ns(&s->batched) ? MIN(cost_ns(&s->batched), cost_ns(&s->recent)) : cost_ns(&s->recent);
}

void edgekit_shedder_served(shedder *s, int32_t offered, int32_t processed, int64_t elapsed_ns) {
    const double grace_ns = GRACE_BUDGETS * s->budget_ns;
    if (s->debt_ns) s->debt_ns = MIN(s->debt_ns + offered * backlog_cost_ns(s), grace_ns);
    edgekit_shedder_idled(s, elapsed_ns);
    if (s->since_reset < COLD_EVENTS) {
        s->since_reset += processed;
        return;
    }
    learn(&s->recent, processed, (double)elapsed_ns, s->budget_ns);
    if (processed >= BATCHED_EVENTS) learn(&s->batched, processed, (double)elapsed_ns, s->budget_ns);
}

void edgekit_shedder_idled(shedder *s, int64_t idle_ns) { s->debt_ns = MAX(s->debt_ns - (double)MAX(idle_ns, 0), 0); }

int32_t edgekit_shedder_allowance(shedder *s, int32_t queued, int64_t waited_ns, uint64_t span_us) {
    const double grace_ns = GRACE_BUDGETS * s->budget_ns;
    /* A packet that takes less time than it covers is large, but no overload. */
    if (queued * backlog_cost_ns(s) > MAX(grace_ns, 1000 * (double)span_us)) s->debt_ns = grace_ns;
    /* What arrives during this round waits for it and for the next, so two rounds and their spread share a budget. */
    const double allowed_ns = s->budget_ns / 3, event_ns = cost_ns(&s->recent);
    const bool fits = queued * event_ns <= MAX(allowed_ns, 0.75 * s->budget_ns - (double)waited_ns);
    return fits || !s->debt_ns ? queued : (int32_t)MAX(allowed_ns / event_ns, 1);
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
