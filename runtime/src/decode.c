/* A CenterPoint head's output, from heat map to boxes. */
#include "heap.h"
#include "stages.h"
#include "vgeometry.h"

enum { OFFSET_X, OFFSET_Y, CENTER_Z, LOG_SIZE, SIN_YAW = 6, COS_YAW, VELOCITY_X, VELOCITY_Y };

static bool is_peak(const edgekit_head *head, const float *logits, int32_t index) {
    int32_t column = index % head->columns, row = index / head->columns % head->rows;
    for (int32_t dy = -(row > 0); dy <= (row < head->rows - 1); dy++)
        for (int32_t dx = -(column > 0); dx <= (column < head->columns - 1); dx++)
            if (logits[index + dy * head->columns + dx] > logits[index]) return false;
    return true;
}

static bool is_best_class(const edgekit_head *head, const float *logits, int32_t index) {
    const int32_t plane = head->rows * head->columns;
    for (int32_t other = index % plane; other < plane * head->classes; other += plane)
        if (key_of(logits[other], other) > key_of(logits[index], index)) return false;
    return true;
}

edgekit_status edgekit_select(const edgekit_head *head, const float *logits, uint64_t *keys, int32_t *cells,
                              int32_t *count) {
    const int32_t plane = head->rows * head->columns, total = plane * head->classes;
    int32_t size = *count = 0;
    for (int32_t i = 0; i < total; i += LANES) {
        vfloat logit = v_load(logits + i);
        vint real = v_iota() + i < total;
        if (v_bits(real & ~(v_abs(logit) < INFINITY))) return EDGEKIT_NOT_FINITE;
        for (uint32_t bits = v_bits(real & (logit > head->min_logit)); bits; bits &= bits - 1) {
            int32_t index = i + __builtin_ctz(bits);
            uint64_t key = key_of(logits[index], index);
            bool full = size == head->max_candidates;
            if ((full && key < keys[0]) || (head->peaks_only && !is_peak(head, logits, index))) continue;
            if (head->best_class_only && !is_best_class(head, logits, index)) continue;
            if (full)
                heap_replace_root(keys, size, key);
            else
                heap_push(keys, size++, key);
        }
    }
    heap_sort(keys, size);
    for (int32_t i = 0; i < size; i++) cells[i] = index_in(keys[i]) % plane;
    *count = size;
    return EDGEKIT_OK;
}

typedef struct {
    float x, y;
} point2;

/* Clips a convex polygon to x <= limit and turns it by a quarter, so that four calls clip it to a rectangle. */
static int clip_and_turn(const point2 *from, int count, float limit, point2 *to) {
    int kept = 0;
    for (int i = 0; i < count; i++) {
        point2 a = from[i], b = from[(i + 1) % count];
        if (a.x <= limit) to[kept++] = (point2){a.y, -a.x};
        if ((a.x <= limit) != (b.x <= limit))
            to[kept++] = (point2){a.y + (b.y - a.y) * (limit - a.x) / (b.x - a.x), -limit};
    }
    return kept;
}

float edgekit_bev_iou(const edgekit_box *a, const edgekit_box *b) {
    float dx = b->center[0] - a->center[0], dy = b->center[1] - a->center[1];
    float reach = 0.5f * (a->size[0] + a->size[1] + b->size[0] + b->size[1]);
    if (dx * dx + dy * dy > reach * reach) return 0;
    /* b's corners in a's frame. A clip gives at most 3/2 as many corners, even if rounding spoils convexity. */
    point2 polygon[2][20];
    float ca = cosf(a->yaw), sa = sinf(a->yaw), c = cosf(b->yaw - a->yaw), s = sinf(b->yaw - a->yaw);
    for (int i = 0; i < 4; i++) {
        float u = (i == 0 || i == 3 ? 0.5f : -0.5f) * b->size[0], v = (i < 2 ? 0.5f : -0.5f) * b->size[1];
        polygon[0][i] = (point2){ca * dx + sa * dy + c * u - s * v, ca * dy - sa * dx + s * u + c * v};
    }
    int count = 4;
    for (int side = 0; side < 4; side++)
        count = clip_and_turn(polygon[side % 2], count, 0.5f * a->size[side % 2], polygon[1 - side % 2]);
    float area = 0;
    for (int i = 0; i < count; i++) {
        point2 p = polygon[0][i], q = polygon[0][(i + 1) % count];
        area += 0.5f * (p.x * q.y - q.x * p.y);
    }
    return area > 0 ? area / (a->size[0] * a->size[1] + b->size[0] * b->size[1] - area) : 0;
}

static edgekit_box decode_box(const edgekit_head *head, uint64_t key, const float *r) {
    const int32_t plane = head->rows * head->columns, index = index_in(key), cell = index % plane;
    float yaw = atan2f(r[SIN_YAW], r[COS_YAW]);
    const int32_t sin_axis = head->no_velocity ? VELOCITY_X : VELOCITY_Y + 1;
    if (head->channels > sin_axis) {
        /* Twice the yaw stays sharp where front and back look alike; the plain yaw only picks the end. */
        float axis = 0.5f * atan2f(r[sin_axis], r[sin_axis + 1]);
        yaw = cosf(axis - yaw) >= 0 ? axis : axis + (float)PI;
    }
    return (edgekit_box){
        .label = head->first_class + index / plane,
        .score = 1 / (1 + expf(-value_in(key))),
        .center = {((float)(cell % head->columns) + r[OFFSET_X]) * head->cell_m + head->min_m[0],
                   ((float)(cell / head->columns) + r[OFFSET_Y]) * head->cell_m + head->min_m[1], r[CENTER_Z]},
        .size = {expf(r[LOG_SIZE]), expf(r[LOG_SIZE + 1]), expf(r[LOG_SIZE + 2])},
        .yaw = yaw,
        .velocity = {head->no_velocity ? NAN : r[VELOCITY_X], head->no_velocity ? NAN : r[VELOCITY_Y]},
    };
}

static bool is_centered_within(const edgekit_box *box, const float *range_m) {
    for (int i = 0; i < 3; i++)
        if (box->center[i] < range_m[i] || box->center[i] > range_m[3 + i]) return false;
    return true;
}

static bool suppresses(const edgekit_head *head, const edgekit_box *kept, const edgekit_box *box) {
    const float dx = kept->center[0] - box->center[0], dy = kept->center[1] - box->center[1];
    return head->circle_m2 > 0 ? dx * dx + dy * dy <= head->circle_m2 : edgekit_bev_iou(kept, box) > head->max_iou;
}

static void move_box(edgekit_box *box, const rigid *t) {
    const edgekit_box old = *box;
    double heading[2];
    for (int i = 0; i < 3; i++) {
        const double *m = t->m[i];
        box->center[i] = (float)(m[0] * old.center[0] + m[1] * old.center[1] + m[2] * old.center[2] + m[3]);
        if (i == 2) break;
        heading[i] = m[0] * cosf(old.yaw) + m[1] * sinf(old.yaw);
        box->velocity[i] = (float)(m[0] * old.velocity[0] + m[1] * old.velocity[1]);
    }
    box->yaw = (float)atan2(heading[1], heading[0]);
}

edgekit_status edgekit_decode(const edgekit_head *head, const uint64_t *keys, const float *regression, int32_t count,
                              const double *to_detector, edgekit_box *boxes, int32_t *box_count) {
    edgekit_box *kept = boxes + *box_count;
    int32_t kept_count = 0;
    for (int32_t i = 0; i < count && kept_count < head->max_boxes; i++) {
        const float *row = regression + (size_t)i * head->channels;
        edgekit_box box = decode_box(head, keys[i], row);
        float sum = box.center[0] + box.center[1] + box.size[0] + box.size[1] + box.size[2];
        for (int32_t channel = 0; channel < head->channels; channel++) sum += row[channel];
        if (!isfinite(sum)) return EDGEKIT_NOT_FINITE;
        if (head->limits_center && !is_centered_within(&box, head->center_range_m)) continue;
        int32_t rival = 0;
        while (rival < kept_count && !suppresses(head, &kept[rival], &box)) rival++;
        if (rival == kept_count) kept[kept_count++] = box;
    }
    rigid to_scan = edgekit_rigid_invert(edgekit_rigid_from(to_detector));
    for (int32_t i = 0; i < kept_count; i++) move_box(&kept[i], &to_scan);
    *box_count += kept_count;
    return EDGEKIT_OK;
}
