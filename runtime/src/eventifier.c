/* The Event-LiDAR eventifier: a point is an event if it lies far from the surface that the previous scan saw. */
#include "vgeometry.h"

enum { PADDING_ROWS = 2, TILE = 256, MAX_BEAMS = 512, MAX_COLUMNS = 16384, MAX_POINTS = 1 << 24 };

/* Cells hold 1 + a point's row, or 0. They are stored in strips of LANES columns, so that a strip's rows are
 * contiguous vectors. */
typedef struct {
    int32_t columns, rows;
    float columns_per_rad, rows_per_rad, lowest_rad;
} range_grid;

struct edgekit_eventifier {
    edgekit_eventifier_settings settings;
    range_grid grid;
    int32_t cell_count;
    quad origin_m;
    quad *points, *reference; /* about the beams' origin; row 0 stands for "none" */
    int32_t *cells;           /* of the scan being pushed; one spare cell takes the invalid points */
    int32_t *lower, *upper;   /* the reference's two neighbours for each cell */
    rigid reference_pose;
    bool has_reference;
};

/* Within 4e-7 rad, and finite for finite input. */
VINLINE vfloat v_atan2(vfloat y, vfloat x) {
    static const float minimax[] = {0.00681178189f, -0.0336041859f, 0.0796236321f, -0.132333399f,
                                    0.19807815f,    -0.33317368f,   0.999996112f};
    vfloat ax = v_abs(x), ay = v_abs(y);
    vfloat ratio = v_min(ax, ay) / v_max(v_max(ax, ay), v_splat(1e-30f));
    vfloat s = ratio * ratio, s2 = s * s;
    vfloat odd = (minimax[1] * s2 + minimax[3]) * s2 + minimax[5];
    vfloat even = ((minimax[0] * s2 + minimax[2]) * s2 + minimax[4]) * s2 + minimax[6];
    vfloat angle = (odd * s + even) * ratio;
    angle = v_select(ay > ax, (float)(PI / 2) - angle, angle);
    angle = v_select(x < 0, (float)PI - angle, angle);
    return (vfloat)((vint)angle | ((vint)y & INT32_MIN));
}

/* Both clamp before converting, so any input gives a cell inside the grid. */
VINLINE vint column_of(const range_grid *grid, vpoint p) {
    vfloat column = (v_atan2(-p.y, p.x) + (float)PI) * grid->columns_per_rad;
    return v_truncate(v_keep(column < (float)grid->columns, column));
}

VINLINE vint row_of(const range_grid *grid, vpoint p) {
    vfloat row = (v_atan2(p.z, v_sqrt(p.x * p.x + p.y * p.y)) - grid->lowest_rad) * grid->rows_per_rad;
    return v_truncate(v_min(v_max(row, v_splat(0)), v_splat((float)(grid->rows - 1))));
}

VINLINE vint cell_of(const range_grid *grid, vint column, vint row) {
    return (column & -LANES) * grid->rows + row * LANES + (column & (LANES - 1));
}

/* Gives each cell the occupied row at or below it and the next one above; past the ends, the outermost two. */
static void tabulate_neighbours(edgekit_eventifier *e) {
    const int32_t strip = e->grid.rows * LANES;
    for (int32_t base = 0; base < e->cell_count; base += strip) {
        int32_t *cells = e->cells + base, *lower = e->lower + base, *upper = e->upper + base;
        vint last = {0}, before_last = {0};
        for (int32_t at = 0; at < strip; at += LANES) {
            vint own = v_load_int(cells + at), empty = own == 0;
            before_last = v_select_int(empty, before_last, last);
            last = v_select_int(empty, last, own);
            v_store_int(lower + at, last);
        }
        before_last = v_select_int(before_last == 0, last, before_last);
        vint next = {0}, after_next = last;
        for (int32_t at = strip - LANES; at >= 0; at -= LANES) {
            vint own = v_load_int(cells + at), below = v_load_int(lower + at);
            vint over_top = next == 0, under_bottom = below == 0;
            v_store_int(lower + at, v_select_int(over_top, before_last, v_select_int(under_bottom, next, below)));
            v_store_int(upper + at, v_select_int(over_top, last, v_select_int(under_bottom, after_next, next)));
            after_next = v_select_int((own == 0) | over_top, after_next, next);
            next = v_select_int(own == 0, next, own);
            v_store_int(cells + at, (vint){0});
        }
    }
}

/* One tile of points on its way through the passes. Separate passes keep each loop's latency chain short. */
typedef struct {
    _Alignas(64) float x[TILE], y[TILE], z[TILE]; /* in the reference's frame */
    int32_t valid[TILE], own_cell[TILE], cell[TILE], side_cell[TILE];
    int32_t a[TILE], b[TILE], c[TILE];
} tile;

static void enter_points(edgekit_eventifier *e, tile *t, const transform *to_reference, int32_t first, int32_t count) {
    const range_grid grid = e->grid;
    const transform move = *to_reference;
    quad *points = e->points + 1 + first;
    const quad origin = e->origin_m;
    for (int32_t i = 0; i < count; i += LANES) {
        vpoint q = v_load_points(points + i, NULL);
        vint valid = v_is_valid(q);
        q = (vpoint){q.x - origin[0], q.y - origin[1], q.z - origin[2], q.w};
        vint cell = cell_of(&grid, column_of(&grid, q), row_of(&grid, q));
        v_store_int(t->own_cell + i, v_select_int(valid, cell, v_splat_int(e->cell_count)));
        v_store_int(t->valid + i, valid);
        vpoint p = v_apply(&move, q);
        v_store(t->x + i, p.x);
        v_store(t->y + i, p.y);
        v_store(t->z + i, p.z);
    }
    if (origin[0] != 0 || origin[1] != 0 || origin[2] != 0)
        for (int32_t i = 0; i < count; i++) points[i] -= origin;
    int32_t *cells = e->cells;
    for (int32_t i = 0; i < count; i++) cells[t->own_cell[i]] = 1 + first + i;
}

VINLINE vpoint tile_point(const tile *t, int32_t i) {
    return (vpoint){v_load(t->x + i), v_load(t->y + i), v_load(t->z + i), {0}};
}

static void find_neighbours(const edgekit_eventifier *e, tile *t, int32_t count) {
    const range_grid grid = e->grid;
    const int32_t padded = (count + LANES - 1) & -LANES, *lower = e->lower, *upper = e->upper;
    if (!e->has_reference) {
        memset(t->a, 0, sizeof t->a);
        memset(t->b, 0, sizeof t->b);
        memset(t->c, 0, sizeof t->c);
        return;
    }
    for (int32_t i = 0; i < padded; i += LANES) {
        vpoint p = tile_point(t, i);
        vint column = column_of(&grid, p), row = row_of(&grid, p);
        v_store_int(t->cell + i, cell_of(&grid, column, row));
        v_store_int(t->side_cell + i, cell_of(&grid, v_select_int(column == 0, column + 1, column - 1), row));
    }
    for (int32_t i = 0; i < padded; i++) {
        t->a[i] = lower[t->cell[i]];
        t->b[i] = upper[t->cell[i]];
    }
    if (e->settings.model == EDGEKIT_MODEL_PLANE)
        for (int32_t i = 0; i < padded; i++) t->c[i] = lower[t->side_cell[i]];
}

/* The point minus its foot point on the model's surface. */
VINLINE vpoint residual(edgekit_surface_model model, const quad *reference, const tile *t, int32_t i, vpoint p) {
    vpoint a = v_load_points(reference, t->a + i), b = v_load_points(reference, t->b + i);
    vpoint from_a = v_minus(p, a), along = v_minus(b, a);
    if (model == EDGEKIT_MODEL_POINT) {
        vpoint from_b = v_minus(p, b);
        return v_select_point(v_dot(from_b, from_b) < v_dot(from_a, from_a), from_b, from_a);
    }
    vfloat length_m2 = v_dot(along, along);
    vpoint from_line = v_minus(from_a, v_scaled(along, v_keep(length_m2 > 1e-20f, v_dot(from_a, along) / length_m2)));
    if (model == EDGEKIT_MODEL_LINE) return from_line;
    /* Collinear neighbours span no plane, so they fall back to the line. */
    vpoint normal = v_cross(along, v_minus(v_load_points(reference, t->c + i), a));
    vfloat normal_m4 = v_dot(normal, normal);
    vint has_plane = (v_load_int(t->c + i) != 0) & (normal_m4 > 1e-20f);
    return v_select_point(has_plane, v_scaled(normal, v_dot(from_a, normal) / normal_m4), from_line);
}

static void classify(const edgekit_eventifier *e, const tile *t, int32_t first, int32_t count,
                     edgekit_point_events *out) {
    const edgekit_eventifier_settings settings = e->settings;
    /* Whole vectors land here first, because the caller's arrays have no slack. */
    float deviation[TILE];
    uint8_t mask[TILE];
    int32_t indices[TILE], events = 0;
    vint valid_count = {0}, unreferenced_count = {0};
    for (int32_t i = 0; i < count; i += LANES) {
        vpoint p = tile_point(t, i), offset = residual(settings.model, e->reference, t, i, p);
        vpoint foot = v_minus(p, offset);
        vfloat distance = v_sqrt(v_dot(offset, offset)), range_m2 = v_dot(p, p), foot_m2 = v_dot(foot, foot);
        vfloat threshold = settings.threshold_m + settings.threshold_per_m * v_sqrt(v_min(range_m2, foot_m2));
        vint valid = v_load_int(t->valid + i);
        vint unreferenced = valid & ((v_load_int(t->a + i) == 0) | ~(range_m2 < MAX_RANGE_M2));
        vint event = unreferenced | (valid & (distance >= threshold));
        v_store(deviation + i, v_keep(valid & ~unreferenced, v_select(range_m2 < foot_m2, -distance, distance)));
        v_store_flags(mask + i, event);
        events += v_compress(indices + events, v_iota() + (first + i), event);
        valid_count -= valid;
        unreferenced_count -= unreferenced;
    }
    memcpy(out->deviation + first, deviation, (size_t)count * sizeof *deviation);
    memcpy(out->mask + first, mask, (size_t)count);
    memcpy(out->indices + out->count, indices, (size_t)events * sizeof *indices);
    out->count += events;
    out->invalid += count - v_sum_int(valid_count);
    out->unreferenced += v_sum_int(unreferenced_count);
}

edgekit_status edgekit_eventifier_push(edgekit_eventifier *e, const edgekit_scan *scan, edgekit_point_events *out) {
    if (!e || !out) return EDGEKIT_NULL_POINTER;
    if (out->struct_size != sizeof *out) return EDGEKIT_BAD_STRUCT_SIZE;
    TRY(edgekit_check_scan(scan));
    if (scan->count && (!out->mask || !out->deviation || !out->indices)) return EDGEKIT_NULL_POINTER;
    if (scan->count > e->settings.max_points) return EDGEKIT_OVER_CAPACITY;

    rigid pose = edgekit_rigid_shift(e->origin_m[0], e->origin_m[1], e->origin_m[2]);
    if (scan->pose)
        pose = edgekit_rigid_multiply(edgekit_rigid_from(scan->pose), pose);
    else
        e->has_reference = false;
    transform to_reference = transform_from(edgekit_rigid_multiply(edgekit_rigid_invert(e->reference_pose), pose));

    tile t;
    out->count = out->invalid = out->unreferenced = 0;
    for (int32_t first = 0; first < scan->count; first += TILE) {
        int32_t count = MIN(TILE, scan->count - first);
        read_points(e->points + 1 + first, scan, first, count);
        enter_points(e, &t, &to_reference, first, count);
        find_neighbours(e, &t, count);
        classify(e, &t, first, count, out);
    }
    tabulate_neighbours(e);
    quad *spare = e->reference;
    e->reference = e->points;
    e->points = spare;
    e->reference_pose = pose;
    e->has_reference = scan->pose != NULL;
    return EDGEKIT_OK;
}

edgekit_status edgekit_eventifier_reset(edgekit_eventifier *e) {
    if (!e) return EDGEKIT_NULL_POINTER;
    e->has_reference = false;
    return EDGEKIT_OK;
}

static edgekit_eventifier lay_out(const edgekit_sensor *sensor, const edgekit_eventifier_settings *settings,
                                  carver *arena) {
    double row_rad = (sensor->vfov_deg[1] - sensor->vfov_deg[0]) * (PI / 180) / sensor->beams;
    edgekit_eventifier e = {
        .settings = *settings,
        .grid = {sensor->columns, sensor->beams + 2 * PADDING_ROWS, (float)(sensor->columns / (2 * PI)),
                 (float)(1 / row_rad), (float)(sensor->vfov_deg[0] * (PI / 180) - PADDING_ROWS * row_rad)},
        .origin_m = {sensor->origin_m[0], sensor->origin_m[1], sensor->origin_m[2]},
        .reference_pose = edgekit_rigid_shift(0, 0, 0),
    };
    e.cell_count = ((e.grid.columns + LANES - 1) & -LANES) * e.grid.rows;
    size_t point_bytes = ((size_t)settings->max_points + 1 + LANES) * sizeof(quad);
    size_t table_bytes = ((size_t)e.cell_count + 1) * sizeof(int32_t);
    carve(arena, sizeof e);
    e.points = carve(arena, point_bytes);
    e.reference = carve(arena, point_bytes);
    e.cells = carve(arena, table_bytes);
    e.lower = carve(arena, table_bytes);
    e.upper = carve(arena, table_bytes);
    return e;
}

edgekit_status edgekit_eventifier_bytes(const edgekit_sensor *sensor, const edgekit_eventifier_settings *settings,
                                        size_t *bytes) {
    if (!sensor || !settings || !bytes) return EDGEKIT_NULL_POINTER;
    if (sensor->struct_size != sizeof *sensor || settings->struct_size != sizeof *settings)
        return EDGEKIT_BAD_STRUCT_SIZE;
    const float *vfov = sensor->vfov_deg, *origin = sensor->origin_m;
    bool grid_ok = sensor->beams >= 1 && sensor->beams <= MAX_BEAMS && sensor->columns >= 2 &&
                   sensor->columns <= MAX_COLUMNS && vfov[0] >= -90 && vfov[0] < vfov[1] && vfov[1] <= 90 &&
                   isfinite(origin[0] + origin[1] + origin[2]);
    bool settings_ok = (unsigned)settings->model <= EDGEKIT_MODEL_PLANE && settings->threshold_m >= 0 &&
                       settings->threshold_per_m >= 0 && settings->max_points >= 1 &&
                       settings->max_points <= MAX_POINTS;
    if (!grid_ok || !settings_ok) return EDGEKIT_BAD_ARGUMENT;
    carver arena = {0};
    lay_out(sensor, settings, &arena);
    *bytes = arena.used;
    return EDGEKIT_OK;
}

edgekit_status edgekit_eventifier_create(const edgekit_sensor *sensor, const edgekit_eventifier_settings *settings,
                                         void *arena, size_t bytes, edgekit_eventifier **eventifier) {
    size_t needed;
    if (!eventifier) return EDGEKIT_NULL_POINTER;
    TRY(edgekit_eventifier_bytes(sensor, settings, &needed));
    TRY(check_arena(arena, bytes, needed));
    edgekit_eventifier *e = *eventifier = arena;
    *e = lay_out(sensor, settings, &(carver){arena, 0});
    e->points[0] = e->reference[0] = (quad){0};
    memset(e->cells, 0, (size_t)e->cell_count * sizeof *e->cells);
    return EDGEKIT_OK;
}
