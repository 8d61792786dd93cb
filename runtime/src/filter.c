/* The camera's filters and the model's front end. All state runs on, so chunk borders change nothing. */
#include "common.h"
#include "event_stages.h"

#include <math.h>
#include <string.h>

enum {
    HOT_BURST = 64, /* events that a pixel may be ahead of hot_pixel_hz: a passing edge is not hot */
    MAX_DOWNSCALE = 256,
    MAX_REFRACTORY_US = 1000000,
    RATE_MEMORY_US = 1000,
    EVENTS_AHEAD = 24,
    /* Cells keep 32 bits of time. Longer silences count as this long, and after a reset all lie this far back. */
    LONG_AGO_US = 1 << 28
};
#define QUIET_SHARE 0.5f /* of the threshold, which is left in the quietest scene */

typedef struct {
    uint32_t passed_us; /* when it last passed an event */
    uint32_t busy_us;   /* until when its events so far would last at hot_pixel_hz */
} pixel;

typedef struct {
    uint32_t t_us;
    float charge;
    float fatigue; /* 1 on firing, falling to 0 */
} cell;

struct edgekit_filter {
    edgekit_view view;
    uint32_t width, height;
    uint32_t refractory_us, hot_period_us;
    float threshold, leak_per_us, fatigue_threshold;
    float allowed, quiet; /* events in RATE_MEMORY_US */
    float recent, credit; /* events in that time; the part of an event that has been earned */
    int64_t newest_us;
    uint32_t clock_us, rate_us; /* a clock that follows the events' steps; its value at the last rate update */
    uint16_t *columns, *rows;   /* the view's coordinate for each of the sensor's, or CROPPED */
    uint8_t *muted;             /* null without listed pixels */
    pixel *pixels;              /* null without the refractory and hot-pixel filters */
    cell *cells;                /* null without integrate-and-fire */
    edgekit_filter_counts counts;
};

enum { CROPPED = UINT16_MAX };

static bool is_rate(float hz) { return hz == 0 || (hz >= 1 && hz <= 1e9f); }

static edgekit_status check_camera(const edgekit_camera *camera) {
    if (!camera) return EDGEKIT_NO_CAMERA;
    if (camera->hot_pixel_count && !camera->hot_pixels) return EDGEKIT_NULL_POINTER;
    if (camera->struct_size != sizeof *camera) return EDGEKIT_BAD_STRUCT_SIZE;
    const int32_t sides[2] = {camera->width, camera->height}, *crop = camera->crop;
    const bool whole = !(crop[0] | crop[1] | crop[2] | crop[3]);
    bool valid = camera->downscale >= 0 && camera->downscale <= MAX_DOWNSCALE && camera->refractory_us >= 0 &&
                 camera->refractory_us <= MAX_REFRACTORY_US && is_rate(camera->hot_pixel_hz) &&
                 is_rate(camera->max_rate_hz) && camera->hot_pixel_count >= 0;
    for (int axis = 0; axis < 2 && valid; axis++) {
        valid = sides[axis] >= 1 && sides[axis] <= EDGEKIT_MAX_CAMERA_SIDE &&
                (whole || (crop[axis] >= 0 && crop[2 + axis] >= 1 && crop[2 + axis] <= sides[axis] - crop[axis]));
        for (int64_t i = 0; i < camera->hot_pixel_count; i++) valid &= camera->hot_pixels[2 * i + axis] < sides[axis];
    }
    return valid ? EDGEKIT_OK : EDGEKIT_BAD_ARGUMENT;
}

static edgekit_view view_of(const edgekit_camera *camera, const edgekit_front_end *front_end) {
    edgekit_view view = {
        .crop = {0, 0, camera->width, camera->height}, .flip_x = camera->flip_x, .flip_y = camera->flip_y};
    if (camera->crop[2]) memcpy(view.crop, camera->crop, sizeof view.crop);
    /* By the sensor's height, not the crop's: cropping makes nothing look larger. */
    const int32_t nearest = front_end->rows ? (camera->height + front_end->rows / 2) / front_end->rows : 1;
    view.downscale = camera->downscale ? camera->downscale : MAX(nearest, 1);
    view.width = (view.crop[2] + view.downscale - 1) / view.downscale;
    view.height = (view.crop[3] + view.downscale - 1) / view.downscale;
    return view;
}

static void lay_out(const edgekit_camera *camera, const edgekit_front_end *front_end, carver *arena,
                    edgekit_filter *f) {
    const size_t pixels = (size_t)camera->width * (size_t)camera->height;
    *f = (edgekit_filter){
        .view = view_of(camera, front_end), .width = (uint32_t)camera->width, .height = (uint32_t)camera->height};
    carve(arena, sizeof *f);
    f->columns = carve(arena, f->width * sizeof *f->columns);
    f->rows = carve(arena, f->height * sizeof *f->rows);
    if (camera->hot_pixel_count) f->muted = carve(arena, pixels);
    if (camera->refractory_us || camera->hot_pixel_hz) f->pixels = carve(arena, pixels * sizeof(pixel));
    if (front_end->fire) f->cells = carve(arena, (size_t)f->view.width * (size_t)f->view.height * sizeof(cell));
}

edgekit_status edgekit_filter_bytes(const edgekit_camera *camera, const edgekit_front_end *front_end, size_t *bytes,
                                    edgekit_view *view) {
    TRY(check_camera(camera));
    carver arena = {0};
    edgekit_filter measured;
    lay_out(camera, front_end, &arena, &measured);
    *bytes = arena.used;
    *view = measured.view;
    return EDGEKIT_OK;
}

static void map_axis(uint16_t *map, int32_t side, int32_t start, int32_t length, bool flip, int32_t downscale) {
    for (int32_t i = 0; i < side; i++) {
        const int32_t at = flip ? start + length - 1 - i : i - start;
        map[i] = at >= 0 && at < length ? (uint16_t)(at / downscale) : CROPPED;
    }
}

edgekit_filter *edgekit_filter_create(const edgekit_camera *camera, const edgekit_front_end *front_end, void *arena) {
    edgekit_filter *f = arena;
    lay_out(camera, front_end, &(carver){arena, 0}, f);
    const edgekit_view *v = &f->view;
    map_axis(f->columns, camera->width, v->crop[0], v->crop[2], v->flip_x, v->downscale);
    map_axis(f->rows, camera->height, v->crop[1], v->crop[3], v->flip_y, v->downscale);
    if (f->muted) memset(f->muted, 0, (size_t)f->width * f->height);
    for (int64_t i = 0; i < camera->hot_pixel_count; i++)
        f->muted[camera->hot_pixels[2 * i + 1] * f->width + camera->hot_pixels[2 * i]] = 1;
    f->refractory_us = (uint32_t)camera->refractory_us;
    f->hot_period_us = camera->hot_pixel_hz ? (uint32_t)ceilf(1e6f / camera->hot_pixel_hz) : 0;
    f->threshold = MAX(front_end->fire * (float)(v->downscale * v->downscale), 1);
    f->fatigue_threshold = front_end->adapt * f->threshold;
    f->leak_per_us = front_end->leak_us ? 1 / front_end->leak_us : 0;
    f->quiet = front_end->quiet_hz * (RATE_MEMORY_US * 1e-6f);
    const float limits_hz[2] = {camera->max_rate_hz, front_end->max_rate_hz};
    f->allowed = INFINITY;
    for (int i = 0; i < 2; i++)
        if (limits_hz[i]) f->allowed = MIN(f->allowed, limits_hz[i] * (RATE_MEMORY_US * 1e-6f));
    edgekit_filter_reset(f);
    return f;
}

void edgekit_filter_reset(edgekit_filter *f) {
    if (f->pixels) memset(f->pixels, 0, (size_t)f->width * f->height * sizeof(pixel));
    if (f->cells) memset(f->cells, 0, (size_t)f->view.width * (size_t)f->view.height * sizeof(cell));
    f->newest_us = INT64_MIN;
    f->clock_us = f->rate_us = 0;
    f->recent = f->credit = 0;
}

static inline bool is_hot(const edgekit_filter *f, pixel *p, uint32_t now_us) {
    const uint32_t burst_us = HOT_BURST * f->hot_period_us;
    uint32_t ahead_us = p->busy_us - now_us;
    if (ahead_us > 2 * burst_us) ahead_us = 0; /* it lies in the past */
    p->busy_us = now_us + MIN(ahead_us + f->hot_period_us, 2 * burst_us);
    return ahead_us > burst_us;
}

/* A faint object rarely gives a cell enough events to fire, so a quiet scene lowers the threshold. */
static inline float rested_threshold(const edgekit_filter *f, uint32_t now_us) {
    /* Both carry the divisor of `recent`'s decay, so a busy scene needs no division. */
    const float recent = f->recent * RATE_MEMORY_US;
    const float quiet = f->quiet * (RATE_MEMORY_US + (float)(now_us - f->rate_us));
    return recent >= quiet ? f->threshold : MAX(f->threshold * MAX(recent / quiet, QUIET_SHARE), 1);
}

/* Leaky integrate-and-fire. A cell can only fire in the direction of the event that charges it. Fatigue keeps a
 * strong edge from firing many times as often as a faint one. */
static inline bool fires(const edgekit_filter *f, cell *c, uint32_t now_us, float sign) {
    const float leaked = (float)(now_us - c->t_us) * f->leak_per_us;
    const float charge = c->charge * MAX(1 - leaked, 0) + sign, fatigue = MAX(c->fatigue - leaked, 0);
    const float threshold = rested_threshold(f, now_us) + fatigue * f->fatigue_threshold;
    const bool fired = charge * sign >= threshold;
    *c = (cell){now_us, fired ? charge - sign * threshold : charge, fired ? 1 : fatigue};
    return fired;
}

/* Over the limit it keeps every n-th event, which favours no part of the image. */
static inline bool within_rate(edgekit_filter *f, uint32_t now_us) {
    f->recent = f->recent * (RATE_MEMORY_US / (RATE_MEMORY_US + (float)(now_us - f->rate_us)));
    f->rate_us = now_us;
    const float share = f->recent > f->allowed ? f->allowed / f->recent : 1;
    f->recent += 1;
    f->credit += share;
    if (f->credit < 1) return false;
    f->credit -= 1;
    return true;
}

static inline bool passes_pixel(edgekit_filter *f, size_t at, uint32_t now_us) {
    if (f->muted && f->muted[at]) return f->counts.hot++, false;
    if (!f->pixels) return true;
    pixel *p = &f->pixels[at];
    if (f->hot_period_us && is_hot(f, p, now_us)) return f->counts.hot++, false;
    if (now_us - p->passed_us < f->refractory_us) return f->counts.refractory++, false;
    p->passed_us = now_us;
    return true;
}

/* A large sensor's pixels do not fit the cache, and waiting for each would limit the rate. */
static inline void prefetch_pixel(const edgekit_filter *f, const edgekit_event *event) {
    if (event->x < f->width && event->y < f->height)
        __builtin_prefetch(&f->pixels[(size_t)event->y * f->width + event->x], 1);
}

size_t edgekit_filter_run(edgekit_filter *filter, const edgekit_event *events, size_t count, edgekit_event *passed,
                          size_t *passed_count) {
    edgekit_filter *restrict f = filter;
    size_t read = 0, written = 0;
    for (; read < count; read++) {
        const edgekit_event event = events[read];
        if (f->pixels && read + EVENTS_AHEAD < count) prefetch_pixel(f, &events[read + EVENTS_AHEAD]);
        if (event.x >= f->width || event.y >= f->height) {
            f->counts.outside++;
            continue;
        }
        if (elapsed_us(event.t_us, f->newest_us) > EDGEKIT_MAX_REORDER_US) {
            if (read) break;
            edgekit_filter_reset(f);
            f->counts.resets++;
        }
        if (event.t_us >= f->newest_us) {
            const uint64_t gap_us = (uint64_t)event.t_us - (uint64_t)f->newest_us;
            if (gap_us > (uint64_t)f->counts.max_gap_us && f->newest_us != INT64_MIN)
                f->counts.max_gap_us = (int64_t)MIN(gap_us, INT64_MAX);
            f->clock_us += (uint32_t)MIN(gap_us, LONG_AGO_US);
            f->newest_us = event.t_us;
        } else {
            f->counts.reordered++;
        }
        const uint16_t x = f->columns[event.x], y = f->rows[event.y];
        const int32_t sign = event.p > 0 ? 1 : -1;
        if (x == CROPPED || y == CROPPED)
            f->counts.cropped++;
        else if (!passes_pixel(f, (size_t)event.y * f->width + event.x, f->clock_us))
            continue;
        else if (f->cells && !fires(f, &f->cells[y * f->view.width + x], f->clock_us, (float)sign))
            f->counts.merged++;
        else if ((f->allowed < INFINITY || f->quiet) && !within_rate(f, f->clock_us))
            f->counts.thinned++;
        else
            passed[written++] = (edgekit_event){f->newest_us, x, y, sign};
    }
    *passed_count = written;
    return read;
}

const edgekit_filter_counts *edgekit_filter_get_counts(const edgekit_filter *f) { return &f->counts; }

int64_t edgekit_filter_time_us(const edgekit_filter *f) { return f->newest_us; }
