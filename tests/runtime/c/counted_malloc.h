/* Replaces glibc's allocator with one that counts, which also catches what libc allocates for the core. */
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t);

static atomic_int allocations;

static void *counted(void *block) {
    allocations++;
    return block;
}

void *malloc(size_t bytes) { return counted(__libc_malloc(bytes)); }
void *calloc(size_t count, size_t bytes) { return counted(__libc_calloc(count, bytes)); }
void *realloc(void *block, size_t bytes) { return counted(__libc_realloc(block, bytes)); }
void *aligned_alloc(size_t alignment, size_t bytes) { return counted(__libc_memalign(alignment, bytes)); }
int posix_memalign(void **block, size_t alignment, size_t bytes) {
    return (*block = aligned_alloc(alignment, bytes)) ? 0 : ENOMEM;
}
