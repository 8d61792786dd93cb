/* What edgekit-run reads on its standard input and writes on its standard output: these structs, as they lie in
 * memory on a little-endian 64-bit machine.
 *
 *   runner: greeting      caller: setup      then, in turns until the input ends:      caller: request   runner: reply
 *
 * Each side reads a whole message before it writes, so no pipe can fill in both directions. A fault is one line on
 * the standard error and exit code 2. Bundles keep their runner, so any change here needs a new version. */
#ifndef EDGEKIT_PROTOCOL_H
#define EDGEKIT_PROTOCOL_H

#include "edgekit.h"

/* declarations */

enum { REPLAY_MAGIC = 0x4e524b45 /* "EKRN" */, REPLAY_VERSION = 1 };

/* The same in every version. */
typedef struct {
    uint32_t magic, version;
} replay_greeting;

typedef struct {
    int32_t threads;
    int32_t paced;     /* zero runs each request as it comes */
    int64_t budget_ns; /* from a paced request's arrival to its result */
    edgekit_sensor sensor;
} replay_setup;

typedef enum { REPLAY_SCAN = 1, REPLAY_TENSORS = 2 } replay_kind;
enum { REPLAY_RESET = 1, REPLAY_HAS_POSE = 2, REPLAY_WANTS_OUTPUTS = 4 };

/* A scan's points follow, or each input tensor as an int32 count of rows and their bytes. */
typedef struct {
    uint32_t kind, flags;
    int64_t arrival_ns, next_arrival_ns; /* on the replay's clock, which starts at 0 */
    int64_t t_us;
    int32_t points, floats_per_point;
    double pose[16];
} replay_request;

/* The frame's boxes follow, then `outputs` tensors in the form of the inputs, then the text of its error. */
typedef struct {
    int32_t outputs, error_bytes;
    int64_t arrival_ns, start_ns, end_ns;
    int64_t paused_ns;      /* so far: how long the replay's clock stood still, waiting for the caller */
    int64_t peak_rss_bytes; /* so far; 0 if the system does not say */
    edgekit_frame frame;
} replay_reply;

/* end of declarations */

_Static_assert(sizeof(replay_setup) == 88 && sizeof(replay_request) == 168 && sizeof(replay_reply) == 360,
               "a message has changed: raise REPLAY_VERSION");

#endif
