/* The sweep window. It is one cloud that each scan moves into its own frame, in place, dropping the oldest sweep. */
#include "eventifier.h"
#include "ground.h"
#include "screen.h"
#include "stages.h"

/* What edgekit_window_stack does to each plane, in this order. */
typedef struct {
    const int32_t *last_rows; /* unless it is null, all that stay of the sweep at `last` */
    int32_t last, last_count;
    int32_t leaving, carried;
    transform move;
    float elapsed_s;
    const int32_t *new_rows; /* of the scan; null is all */
    int32_t incoming;
} stacking;

struct edgekit_window {
    edgekit_sensor sensor;
    edgekit_window_settings settings;
    edgekit_eventifier *eventifier;

    pose_track *body, *scans; /* the poses that were pushed, and those of the last two scans */

    quad *points; /* the newest scan, screened and de-skewed; the eventifier's, if there is one */
    float *offsets_s;
    int32_t count;
    edgekit_screened screened;
    edgekit_point_events events[2]; /* of the newest scan and of the one before */
    bool eventified;
    rigid pose;
    int64_t t_us;
    bool has_pose;
    float given_height_m;
    footing footing;

    edgekit_cloud cloud, shown;
    int32_t shown_sweeps;
    int32_t sweeps, sweep_points[EDGEKIT_MAX_SWEEPS]; /* oldest first */
    rigid to_detector, detector_pose;
    int64_t cloud_t_us;
    stacking plan;
};

/* No farther than a point may be, or the features would overflow. */
static bool is_length(float length_m) { return length_m * length_m < MAX_RANGE_M2; }

static void forget_scans(edgekit_window *w) {
    w->sweeps = w->cloud.count = 0;
    w->footing = (footing){0};
    w->has_pose = false;
    edgekit_track_clear(w->scans);
    if (w->eventifier) edgekit_eventifier_reset(w->eventifier);
}

void edgekit_window_reset(edgekit_window *w) {
    forget_scans(w);
    edgekit_track_clear(w->body);
}

edgekit_status edgekit_window_push_pose(edgekit_window *w, const double *pose, int64_t t_us) {
    TRY(edgekit_check_pose(pose));
    return edgekit_track_push(w->body, edgekit_rigid_from(pose), t_us);
}

void edgekit_window_limit(edgekit_window *w, int32_t sweeps, float range_m) {
    w->shown_sweeps = sweeps;
    w->shown.range_m = range_m;
}

static edgekit_restart find_break(const edgekit_window *w, const rigid *pose, int64_t t_us) {
    const uint64_t gap_us = elapsed_us(w->t_us, t_us);
    if (!gap_us) return EDGEKIT_TIME_STEP_BACK;
    if (gap_us > (uint64_t)w->settings.max_gap_us) return EDGEKIT_TIME_GAP;
    return edgekit_is_jump(&w->pose, pose, gap_us) ? EDGEKIT_POSE_JUMP : EDGEKIT_NO_RESTART;
}

static void write_pose(const rigid *pose, double *matrix) {
    memcpy(matrix, pose->m, sizeof pose->m);
    memcpy(matrix + 12, (const double[]){0, 0, 0, 1}, sizeof pose->m[0]);
}

static void place_scan(edgekit_window *w, const edgekit_scan *scan, edgekit_frame *frame) {
    rigid pose = scan->pose ? edgekit_rigid_from(scan->pose) : edgekit_rigid_shift(0, 0, 0);
    frame->pose_source =
        scan->pose ? EDGEKIT_POSE_GIVEN : edgekit_track_read(w->body, scan->t_us, &(double){0}, 1, &pose);
    const bool has_pose = frame->pose_source != EDGEKIT_POSE_NONE;
    frame->restart = has_pose && w->has_pose ? find_break(w, &pose, scan->t_us) : EDGEKIT_NO_RESTART;
    if (!has_pose || !w->has_pose || frame->restart) forget_scans(w);
    w->has_pose = has_pose, w->pose = pose, w->t_us = scan->t_us;
    if (has_pose) edgekit_track_push(w->scans, pose, scan->t_us);
    write_pose(&pose, frame->pose);
}

static void begin_events(edgekit_window *w) {
    const edgekit_point_events spare = w->events[1];
    w->events[1] = w->events[0];
    w->events[0] = spare;
    w->eventified = false;
    edgekit_eventifier_begin(w->eventifier, w->count, w->has_pose ? &w->pose : NULL);
}

edgekit_status edgekit_window_take(edgekit_window *w, const edgekit_scan *given, edgekit_frame *frame) {
    edgekit_scan scan;
    TRY(edgekit_read_scan(given, &scan));
    place_scan(w, &scan, frame);
    w->given_height_m = scan.height_m > 0 && is_length(scan.height_m) ? scan.height_m : w->sensor.height_m;
    float *offsets_s = w->has_pose && scan.fields.time.data ? w->offsets_s : NULL;
    if (w->eventifier) w->points = edgekit_eventifier_inbox(w->eventifier);
    w->count = edgekit_screen(&w->sensor, &scan, w->points, offsets_s, w->settings.eventifier.max_points, frame);
    if (w->eventifier) begin_events(w);
    if (!offsets_s) return EDGEKIT_OK;
    frame->points_deskewed = edgekit_deskew(w->body, w->t_us, w->points, offsets_s, w->count);
    if (!frame->points_deskewed)
        frame->points_deskewed = edgekit_deskew(w->scans, w->t_us, w->points, offsets_s, w->count);
    return EDGEKIT_OK;
}

static void find_ground(edgekit_window *w, edgekit_frame *frame) {
    footing *f = &w->footing;
    edgekit_find_footing(f, &w->sensor, w->points, w->count, w->has_pose ? &w->pose : NULL, w->given_height_m);
    const rigid level = edgekit_rigid_multiply(edgekit_rigid_shift(0, 0, f->height_m), f->upright);
    w->screened = (edgekit_screened){(const float *)w->points, w->count};
    memcpy(w->screened.level, level.m, sizeof level.m);
    frame->height_m = f->height_m;
    for (int i = 0; i < 3; i++) frame->up[i] = (float)f->upright.m[2][i];
    if (!w->count) frame->status = EDGEKIT_FRAME_EMPTY_INPUT;
}

edgekit_status edgekit_window_screen(edgekit_window *w, const edgekit_scan *scan, edgekit_frame *frame) {
    TRY(edgekit_window_take(w, scan, frame));
    find_ground(w, frame);
    return EDGEKIT_OK;
}

edgekit_status edgekit_window_eventify(edgekit_window *w, int32_t begin, int32_t end) {
    if (!begin) w->eventified = true;
    edgekit_eventifier_classify(w->eventifier, NULL, &w->events[0], begin, end);
    return EDGEKIT_OK;
}

/* The last sweep keeps only its events if it is still full, and only what is not around the sensor. */
static void cut_last_sweep(edgekit_window *w) {
    const bool thins = w->settings.mode == EDGEKIT_NEWEST_FULL;
    const float reach_m = w->settings.clear_older_m;
    if (!thins && !(reach_m > 0)) return;
    const int32_t last = w->cloud.newest;
    int32_t *rows = w->events[1].indices, count = thins ? w->events[1].count : w->cloud.count - last;
    if (reach_m > 0) { /* the cloud is still in that sweep's frame */
        const float *x = w->cloud.planes[EDGEKIT_X] + last, *y = w->cloud.planes[EDGEKIT_Y] + last;
        int32_t kept = 0;
        for (int32_t i = 0; i < count; i++) {
            const int32_t row = rows[kept] = thins ? rows[i] : i;
            kept += !(fabsf(x[row]) < reach_m && fabsf(y[row]) < reach_m);
        }
        count = kept;
    }
    w->plan.last_rows = rows, w->plan.last = last;
    w->plan.last_count = w->sweep_points[w->sweeps - 1] = count;
    w->cloud.count = last + count;
}

/* Returns how many of the oldest points leave, so that `incoming` more fit. */
static int32_t retire_points(edgekit_window *w, int32_t incoming, edgekit_frame *frame) {
    int32_t expired = w->sweeps == w->settings.sweeps ? w->sweep_points[0] : 0;
    int32_t leaving = MAX(expired, w->cloud.count + incoming - w->settings.max_points);
    frame->points_over_capacity += leaving - expired;
    for (int32_t sweep = 0, left = leaving; left > 0; sweep++) {
        int32_t taken = MIN(left, w->sweep_points[sweep]);
        w->sweep_points[sweep] -= taken;
        left -= taken;
    }
    if (w->sweeps == w->settings.sweeps)
        memmove(w->sweep_points, w->sweep_points + 1, (size_t)--w->sweeps * sizeof *w->sweep_points);
    return leaving;
}

/* Replaces the events by as many of the scan's points, each with the same chance. It is the same in every run. */
static void choose_at_random(edgekit_point_events *events, int32_t points) {
    uint64_t state = (uint64_t)events->count;
    for (int32_t i = 0, chosen = 0; chosen < events->count; i++) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        events->indices[chosen] = i;
        chosen += (int32_t)((state >> 32) * (uint64_t)(points - i) >> 32) < events->count - chosen;
    }
}

static void show_sweeps(edgekit_window *w, edgekit_frame *frame) {
    frame->sweeps = w->shown_sweeps ? MIN(w->shown_sweeps, w->sweeps) : w->sweeps;
    int32_t hidden = 0;
    for (int32_t sweep = 0; sweep < w->sweeps - frame->sweeps; sweep++) hidden += w->sweep_points[sweep];
    for (int plane = 0; plane < EDGEKIT_PLANES; plane++) w->shown.planes[plane] = w->cloud.planes[plane] + hidden;
    w->shown.newest = w->cloud.newest - hidden;
    frame->points_in_window = w->shown.count = w->cloud.count - hidden;
}

/* Leaves the counts as they will be once the planes have followed. */
static void plan_stacking(edgekit_window *w, edgekit_frame *frame) {
    w->to_detector = edgekit_rigid_multiply(edgekit_rigid_shift(0, 0, w->footing.height_m + w->settings.ground_z_m),
                                            w->footing.upright);
    w->to_detector =
        edgekit_rigid_multiply(edgekit_rigid_rpy((float[]){0, 0, w->settings.frame_yaw_deg}), w->to_detector);
    rigid detector_pose = edgekit_rigid_multiply(w->pose, edgekit_rigid_invert(w->to_detector));

    edgekit_point_events *events = &w->events[0];
    if (w->settings.mode == EDGEKIT_ALL_RANDOM) choose_at_random(events, w->count);
    memset(events->indices + events->count, 0, LANES * sizeof *events->indices);
    const bool thinned = w->settings.mode >= EDGEKIT_ALL_THINNED;
    stacking *plan = &w->plan;
    *plan = (stacking){.new_rows = thinned ? events->indices : NULL, .incoming = thinned ? events->count : w->count};
    if (w->sweeps) {
        cut_last_sweep(w);
        plan->leaving = retire_points(w, plan->incoming, frame);
        plan->carried = w->cloud.count - plan->leaving;
        plan->move = transform_from(edgekit_rigid_multiply(edgekit_rigid_invert(detector_pose), w->detector_pose));
        plan->elapsed_s = (float)(w->t_us - w->cloud_t_us) * 1e-6f;
    }
    w->cloud.newest = plan->carried;
    w->cloud.count = plan->carried + plan->incoming;
    w->sweep_points[w->sweeps++] = plan->incoming;
    w->detector_pose = detector_pose;
    w->cloud_t_us = w->t_us;
}

edgekit_status edgekit_window_settle(edgekit_window *w, edgekit_frame *frame, int32_t begin, int32_t end) {
    if (!begin) {
        if (w->eventified) edgekit_eventifier_collect(w->eventifier, &w->events[0]);
        frame->points_events = w->events[0].count;
        find_ground(w, frame);
        plan_stacking(w, frame);
        show_sweeps(w, frame);
    }
    if (end == EDGEKIT_HALVES && w->eventified) edgekit_eventifier_remember(w->eventifier);
    return EDGEKIT_OK;
}

static void cut_plane(const stacking *plan, float *plane) {
    float *values = plane + plan->last;
    for (int32_t i = 0; i < plan->last_count; i++) values[i] = values[plan->last_rows[i]];
}

VINLINE vpoint incoming_points(const quad *points, const int32_t *rows, int32_t i) {
    return rows ? v_load_points(points, rows + i) : v_load_points(points + i, NULL);
}

static void stack_positions(const edgekit_window *w) {
    const stacking plan = w->plan;
    const transform to_detector = transform_from(w->to_detector);
    const quad *points = w->points;
    float *x = w->cloud.planes[EDGEKIT_X], *y = w->cloud.planes[EDGEKIT_Y], *z = w->cloud.planes[EDGEKIT_Z];
    for (int plane = EDGEKIT_X; plane <= EDGEKIT_Z; plane++) cut_plane(&plan, w->cloud.planes[plane]);
    for (int32_t to = 0, from = plan.leaving; to < plan.carried; to += LANES, from += LANES) {
        const vpoint p = v_apply(&plan.move, (vpoint){v_load(x + from), v_load(y + from), v_load(z + from), {0}});
        v_store(x + to, p.x), v_store(y + to, p.y), v_store(z + to, p.z);
    }
    for (int32_t i = 0, to = plan.carried; i < plan.incoming; i += LANES, to += LANES) {
        const vpoint p = v_apply(&to_detector, incoming_points(points, plan.new_rows, i));
        v_store(x + to, p.x), v_store(y + to, p.y), v_store(z + to, p.z);
    }
}

static void stack_attributes(const edgekit_window *w) {
    const stacking plan = w->plan;
    const quad *points = w->points;
    float *const *planes = w->cloud.planes, *age = planes[EDGEKIT_AGE];
    float *intensity = planes[EDGEKIT_INTENSITY], *deviation = planes[EDGEKIT_DEVIATION];
    for (int plane = EDGEKIT_Z + 1; plane < EDGEKIT_PLANES; plane++) cut_plane(&plan, planes[plane]);
    for (int32_t i = 0; i < plan.carried; i += LANES) v_store(age + i, v_load(age + plan.leaving + i) + plan.elapsed_s);
    memmove(intensity, intensity + plan.leaving, (size_t)plan.carried * sizeof *intensity);
    memmove(deviation, deviation + plan.leaving, (size_t)plan.carried * sizeof *deviation);

    age += plan.carried, intensity += plan.carried, deviation += plan.carried;
    const size_t bytes = (size_t)plan.incoming * sizeof(float);
    const float full_scale = w->settings.intensity_max, gain = full_scale / w->sensor.intensity_max;
    memset(age, 0, bytes);
    for (int32_t i = 0; i < plan.incoming; i += LANES) {
        const vfloat raw = incoming_points(points, plan.new_rows, i).w;
        v_store(intensity + i, v_min(v_max(raw * gain, v_splat(0)), v_splat(full_scale)));
    }
    if (!w->eventified)
        memset(deviation, 0, bytes);
    else if (!plan.new_rows)
        memcpy(deviation, w->events[0].deviation, bytes);
    else
        for (int32_t i = 0; i < plan.incoming; i++) deviation[i] = w->events[0].deviation[plan.new_rows[i]];
}

/* A plane moves in place, so it is the planes that threads share out. */
edgekit_status edgekit_window_stack(edgekit_window *w, int32_t begin, int32_t end) {
    if (!begin) stack_positions(w);
    if (end == EDGEKIT_HALVES) stack_attributes(w);
    return EDGEKIT_OK;
}

const edgekit_screened *edgekit_window_screened(const edgekit_window *w) { return &w->screened; }
const edgekit_cloud *edgekit_window_cloud(const edgekit_window *w) { return &w->shown; }
const double *edgekit_window_to_detector(const edgekit_window *w) { return w->to_detector.m[0]; }

static edgekit_window lay_out(const edgekit_window_settings *settings, size_t eventifier_bytes, carver *arena) {
    edgekit_window w = {.settings = *settings};
    const size_t scan_rows = (size_t)settings->eventifier.max_points + EDGEKIT_SLACK;
    carve(arena, sizeof w);
    if (!settings->sweeps) w.points = carve(arena, scan_rows * sizeof(quad));
    w.offsets_s = carve(arena, scan_rows * sizeof(float));
    w.body = carve(arena, track_bytes(EDGEKIT_KEPT_POSES));
    w.scans = carve(arena, track_bytes(2));
    if (!settings->sweeps) return w;
    w.eventifier = carve(arena, eventifier_bytes);
    w.events[0] = (edgekit_point_events){.struct_size = sizeof w.events[0]};
    w.events[0].mask = carve(arena, scan_rows);
    w.events[0].deviation = carve(arena, scan_rows * sizeof(float));
    w.events[1] = w.events[0]; /* only the indices must outlive their scan */
    for (int i = 0; i < 2; i++) w.events[i].indices = carve(arena, scan_rows * sizeof(int32_t));
    for (int plane = 0; plane < EDGEKIT_PLANES; plane++)
        w.cloud.planes[plane] = carve(arena, ((size_t)settings->max_points + EDGEKIT_SLACK) * sizeof(float));
    return w;
}

edgekit_status edgekit_window_bytes(const edgekit_sensor *given, const edgekit_window_settings *settings,
                                    size_t *bytes) {
    edgekit_sensor sensor;
    size_t eventifier_bytes;
    TRY(edgekit_read_sensor(given, &sensor));
    TRY(edgekit_eventifier_bytes(&sensor, &settings->eventifier, &eventifier_bytes));
    const float *rpy = sensor.mount_rpy_deg, *xyz = sensor.mount_xyz_m;
    const bool sensor_ok = sensor.intensity_max > 0 && (isnan(sensor.height_m) || is_length(sensor.height_m)) &&
                           isfinite(rpy[0] + rpy[1] + rpy[2]) &&
                           is_length(fabsf(xyz[0]) + fabsf(xyz[1]) + fabsf(xyz[2])) &&
                           (unsigned)sensor.levelling <= EDGEKIT_LEVEL_MOUNT;
    if (!sensor_ok || settings->sweeps < 0 || settings->sweeps > EDGEKIT_MAX_SWEEPS ||
        settings->max_points < settings->eventifier.max_points)
        return EDGEKIT_BAD_ARGUMENT;
    carver arena = {0};
    lay_out(settings, eventifier_bytes, &arena);
    *bytes = arena.used;
    return EDGEKIT_OK;
}

edgekit_window *edgekit_window_create(const edgekit_sensor *sensor, const edgekit_window_settings *settings,
                                      void *arena) {
    size_t eventifier_bytes = 0;
    edgekit_eventifier_bytes(sensor, &settings->eventifier, &eventifier_bytes);
    edgekit_window *w = arena;
    *w = lay_out(settings, eventifier_bytes, &(carver){arena, 0});
    edgekit_read_sensor(sensor, &w->sensor);
    w->sensor.beam_deg = NULL; /* the caller's, which the eventifier reads now */
    rigid mount = edgekit_rigid_rpy(w->sensor.mount_rpy_deg);
    for (int i = 0; i < 3; i++) mount.m[i][3] = w->sensor.mount_xyz_m[i];
    edgekit_track_start(w->body, EDGEKIT_KEPT_POSES, mount, w->sensor.clock_offset_us);
    edgekit_track_start(w->scans, 2, edgekit_rigid_shift(0, 0, 0), 0);
    if (w->eventifier)
        edgekit_eventifier_create(sensor, &settings->eventifier, w->eventifier, eventifier_bytes, &w->eventifier);
    return w;
}
