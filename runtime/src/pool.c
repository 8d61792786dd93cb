#include "pool.h"

#include <sched.h>

enum { SPINS_BEFORE_YIELD = 256 };

/* Yields now and then, so that more threads than cores still make progress. */
static void relax(unsigned *spins) {
    if (++*spins % SPINS_BEFORE_YIELD == 0) sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* Claims shrink as the job drains: large ones keep a thread on neighbouring data, small ones even out the end. */
static void drain(edgekit_pool *pool, void *scratch) {
    int left = atomic_load(&pool->unclaimed);
    while (left > 0) {
        int taken = 1 + left / (2 * pool->threads);
        if (!atomic_compare_exchange_weak(&pool->unclaimed, &left, left - taken)) continue;
        int32_t begin = pool->items - left;
        pool->kernel->run(pool->context, scratch, begin, begin + taken);
        atomic_fetch_sub(&pool->unfinished, taken);
        left = atomic_load(&pool->unclaimed);
    }
}

static void *work(void *argument) {
    const edgekit_worker *worker = argument;
    edgekit_pool *pool = worker->pool;
    for (;;) {
        pthread_mutex_lock(&pool->mutex);
        while (!atomic_load(&pool->awake) && !pool->stopping) pthread_cond_wait(&pool->wake, &pool->mutex);
        int stopping = pool->stopping;
        pthread_mutex_unlock(&pool->mutex);
        if (stopping) return NULL;
        for (unsigned spins = 0; atomic_load(&pool->awake); relax(&spins)) drain(pool, worker->scratch);
    }
}

edgekit_status edgekit_pool_run(edgekit_pool *pool, const edgekit_kernel *kernel, const edgekit_context *context) {
    void *scratch = pool->workers[0].scratch;
    int32_t items = kernel->items ? kernel->items(context) : 1;
    if (items <= 1 || pool->threads == 1) return kernel->run(context, scratch, 0, items);
    pool->kernel = kernel;
    pool->context = context;
    pool->items = items;
    atomic_store(&pool->unfinished, items);
    atomic_store(&pool->unclaimed, items);
    drain(pool, scratch);
    for (unsigned spins = 0; atomic_load(&pool->unfinished);) relax(&spins);
    return EDGEKIT_OK;
}

void edgekit_pool_wake(edgekit_pool *pool) {
    if (pool->threads == 1) return;
    pthread_mutex_lock(&pool->mutex);
    atomic_store(&pool->awake, 1);
    pthread_mutex_unlock(&pool->mutex);
    pthread_cond_broadcast(&pool->wake);
}

void edgekit_pool_rest(edgekit_pool *pool) { atomic_store(&pool->awake, 0); }

edgekit_status edgekit_pool_start(edgekit_pool *pool) {
    pthread_mutex_init(&pool->mutex, NULL);
    pthread_cond_init(&pool->wake, NULL);
    for (pool->started = 1; pool->started < pool->threads; pool->started++) {
        edgekit_worker *worker = &pool->workers[pool->started];
        worker->pool = pool;
        if (pthread_create(&worker->thread, NULL, work, worker) != 0) {
            edgekit_pool_stop(pool);
            return EDGEKIT_NO_THREADS;
        }
    }
    return EDGEKIT_OK;
}

void edgekit_pool_stop(edgekit_pool *pool) {
    pthread_mutex_lock(&pool->mutex);
    pool->stopping = 1;
    pthread_mutex_unlock(&pool->mutex);
    pthread_cond_broadcast(&pool->wake);
    for (int32_t i = 1; i < pool->started; i++) pthread_join(pool->workers[i].thread, NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->mutex);
}
