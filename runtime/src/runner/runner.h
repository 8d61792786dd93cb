/* What the parts of edgekit-run share. Whatever goes wrong ends the program, with a message. */
#ifndef EDGEKIT_RUNNER_H
#define EDGEKIT_RUNNER_H

#include "pacer.h"
#include "protocol.h"

typedef struct {
    void *data;
    size_t bytes;
} buffer;

_Noreturn void fail(const char *cause, const char *detail);
void check(edgekit_status status);

void receive(void *data, size_t bytes);
/* Grows the buffer if it must, and returns its data. */
void *receive_into(buffer *b, size_t bytes);
/* The replay_kind of the next message, which stays unread, or EOF. */
int next_kind(void);
void transmit(const void *data, size_t bytes);

pacer start_pacer(void);
int64_t peak_rss_bytes(void);
/* How long this thread has waited for a processor so far. */
int64_t preempted_ns(void);
edgekit_pipeline *create_pipeline(const edgekit_config *config);

/* Each returns when the input ends. */
void serve_frames(const replay_setup *setup);
void serve_events(const replay_setup *setup);

#endif
