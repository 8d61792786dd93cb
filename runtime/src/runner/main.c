/* edgekit-run: runs its bundle on the requests of protocol.h, and paces and times them. */
#define _POSIX_C_SOURCE 200809L
#include "runner.h"

#include <stdio.h>
#include <unistd.h>

int main(int argument_count, char **arguments) {
    if (argument_count > 1 || isatty(STDIN_FILENO))
        fail(arguments[0], " is started by `edgekit run` and `edgekit accept`; use those");
    const char *missing = edgekit_missing_cpu_feature(edgekit_get_bundle());
    if (missing) fail("this processor lacks ", missing);
    /* Holds the replies to all the ticks of a request, so that the caller does not wake while they are timed. */
    static char output[1 << 20];
    setvbuf(stdout, output, _IOFBF, sizeof output);
    transmit(&(replay_greeting){REPLAY_MAGIC, REPLAY_VERSION}, sizeof(replay_greeting));
    fflush(stdout);

    replay_setup setup;
    receive(&setup, sizeof setup);
    if (next_kind() == REPLAY_CAMERA)
        serve_events(&setup);
    else
        serve_frames(&setup);
    return 0;
}
