/* Calls the C API without Python in the loop. */
#include <edgekit.h>

void push_in_calls(__typeof__(edgekit_push_events) *push, edgekit_pipeline *pipeline, const edgekit_event *events,
                   size_t count, size_t per_call) {
    for (size_t i = 0; i < count; i += per_call)
        push(pipeline, events + i, count - i < per_call ? count - i : per_call, 0);
}
