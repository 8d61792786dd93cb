/* What the parts of edgekit-run share. Whatever goes wrong ends the program, with a message. */
#ifndef EDGEKIT_RUNNER_H
#define EDGEKIT_RUNNER_H

#include "pacer.h"
#include "protocol.h"

#include <stdio.h>

typedef struct {
    void *data;
    size_t bytes;
} buffer;

_Noreturn void fail(const char *cause, const char *detail);
void check(edgekit_status status);

/* One lane's pipes and clock. Each thread serves one channel, and the calls below use that. */
typedef struct {
    FILE *input, *output;
    replay_setup setup;
    replay_options options;
    edgekit_camera camera;
    pacer pacer;
} channel;

void use_channel(channel *c);
/* The replay's clock of the calling thread's channel. */
int64_t channel_clock_ns(void *unused);

void receive(void *data, size_t bytes);
/* Grows the buffer if it must, and returns its data. */
void *receive_into(buffer *b, size_t bytes);
/* The replay_kind of the next message, which stays unread, or EOF. */
int next_kind(void);
void transmit(const void *data, size_t bytes);
void flush(void);

pacer start_pacer(void);
int64_t peak_rss_bytes(void);
/* How long this thread has waited for a processor so far. */
int64_t preempted_ns(void);
edgekit_pipeline *create_pipeline(const edgekit_config *config);

/* Each returns when the input ends. */
void serve_frames(channel *c, edgekit_pipeline *pipeline);
void serve_events(channel *c, edgekit_pipeline *pipeline);

#endif
