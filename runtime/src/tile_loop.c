/* Gives each thread whole tiles of a loop over rows. The kernels of one tile last microseconds: split one by one, they
 * would spend that time waiting for each other and passing their rows between the cores. */
#include "pipeline.h"

#include <string.h>

typedef struct {
    edgekit_context context; /* first, because the pool passes on nothing else */
    edgekit_pipeline *pipeline;
    int32_t start, end, tiles; /* the places of the loop's two ends, and how many tiles are shared out */
    int32_t done;
    atomic_int claimed;
} tile_job;

static edgekit_status run_end(const tile_job *job, int32_t kernel, const edgekit_context *context) {
    return job->pipeline->bundle->kernels[kernel].run(context, NULL, 0, 1);
}

/* Only the caller reads the clock. Its times stand for all, as the others work meanwhile. */
static void time_kernel(edgekit_pipeline *p, int32_t kernel) {
    frame_run *r = &p->run;
    const int64_t begin_ns = r->now_ns;
    r->now_ns = p->config.clock_ns(p->config.user);
    count_up(&p->kernels[kernel].total_ns, r->now_ns - begin_ns);
    edgekit_trace(&p->trace, r->step, kernel, begin_ns, r->now_ns);
}

static edgekit_status take_tiles(const edgekit_context *shared, void *scratch, int32_t begin, int32_t end) {
    (void)begin, (void)end;
    tile_job *job = (tile_job *)shared;
    edgekit_pipeline *p = job->pipeline;
    frame_run *r = &p->run;
    const edgekit_worker *self = p->pool.workers;
    while (self->scratch != scratch) self++;
    const bool is_caller = self == p->pool.workers, times = is_caller && is_timed(p);
    edgekit_context context = *shared;
    context.tile_memory = self->tile_memory;
    context.counts = memcpy(self->counts, shared->counts, (size_t)p->bundle->count_count * sizeof *context.counts);
    for (int32_t at = 0, tile; (tile = atomic_fetch_add(&job->claimed, 1)) < job->tiles;) {
        for (; at < tile; at++) run_end(job, job->end, &context);
        const int64_t begin_ns = times ? r->now_ns : 0;
        for (int32_t i = job->start + 1; i < job->end; i++) {
            const edgekit_kernel *kernel = &p->bundle->kernels[i];
            kernel->run(&context, scratch, 0, kernel->items ? kernel->items(&context) : 1);
            if (times) time_kernel(p, i);
        }
        /* The next tile, and the last that another thread begins, must both end in time. */
        if (times && is_optional(p) && r->now_ns + 2 * (r->now_ns - begin_ns) > r->stop_ns) {
            r->gave_up = true;
            job->done = MIN(atomic_exchange(&job->claimed, job->tiles), job->tiles);
        }
    }
    return EDGEKIT_OK;
}

void edgekit_share_tiles(edgekit_pipeline *p, int32_t start) {
    static const edgekit_kernel sharing = {.run = take_tiles};
    const edgekit_kernel *kernels = p->bundle->kernels;
    tile_job job = {.context = p->context, .pipeline = p, .start = start, .end = kernels[start].loop_end};
    while (run_end(&job, job.end, &p->context) == EDGEKIT_AGAIN) job.tiles++; /* all but the last, which may be short */
    job.done = job.tiles -= job.tiles % p->pool.threads;
    run_end(&job, start, &p->context);
    if (!job.tiles) return;
    edgekit_pool_run(&p->pool, &sharing, &job.context, 0, p->pool.threads);
    if (is_timed(p)) {
        time_kernel(p, start); /* the wait for the others' last tiles */
        for (int32_t i = start + 1; i <= job.end; i++) {
            count_up(&p->kernels[i].calls, job.done);
            if (kernels[i].multiplies)
                count_up(&p->kernels[i].multiplies, job.done * kernels[i].multiplies(&p->context));
        }
    }
    for (int32_t tile = 0; tile < job.tiles; tile++) run_end(&job, job.end, &p->context);
}
