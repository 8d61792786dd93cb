/* The Event-LiDAR eventifier: a point is an event if it lies far from the surface that the previous scan saw. */
#include "eventifier.h"
#include "parts.h"

enum { PADDING_ROWS = 2, TILE = 256, MAX_BEAMS = 512, MAX_COLUMNS = 16384, MAX_POINTS = 1 << 24 };
/* Scans keep their order, so neighbours lie within a few beams of a point's own row. The network has evicted them. */
enum { REFERENCE_AHEAD = 4096 };
enum { TABLE_BANDS = 4096 }; /* a hundredth of a degree each, for a usual field of view */

/* Cells hold 1 + a point's row, or 0. They are stored in strips of LANES columns, so that a strip's rows are
 * contiguous vectors. Elevations fall into even bands, which are the rows unless a table gives each band its row. */
typedef struct {
    int32_t columns, rows, bands;
    float columns_per_rad, bands_per_rad, lowest_rad;
    uint16_t *band_rows;
} range_grid;

typedef struct {
    int32_t events, invalid, unreferenced;
} tally;

struct edgekit_eventifier {
    edgekit_eventifier_settings settings;
    range_grid grid;
    int32_t cell_count;
    quad origin_m;
    quad *points, *reference; /* row 0 stands for "none" */
    int32_t *point_cells;     /* of the scan being pushed; one spare cell takes the invalid points */
    int32_t *cells;           /* all zero between calls */
    int32_t *lower, *upper;   /* the reference's two neighbours for each cell */
    int32_t count;
    rigid pose, reference_pose; /* of the beams' origin */
    bool has_pose, has_reference;
    transform to_reference;
    tally tallies[EDGEKIT_PARTS];
};

/* The tangent of the angle to the nearer axis. Finite for finite input. */
VINLINE vfloat octant_tangent(vfloat y, vfloat x) {
    vfloat ax = v_abs(x), ay = v_abs(y);
    return v_min(ax, ay) / v_max(v_max(ax, ay), v_splat(1e-30f));
}

/* atan2(y, abs(x)) from its octant_tangent, within 4e-7 rad and without y's sign. */
VINLINE vfloat quadrant_angle(vfloat tangent, vfloat y, vfloat x) {
    static const float minimax[] = {0.00681178189f, -0.0336041859f, 0.0796236321f, -0.132333399f,
                                    0.19807815f,    -0.33317368f,   0.999996112f};
    vfloat s = tangent * tangent, s2 = s * s;
    vfloat odd = (minimax[1] * s2 + minimax[3]) * s2 + minimax[5];
    vfloat even = ((minimax[0] * s2 + minimax[2]) * s2 + minimax[4]) * s2 + minimax[6];
    vfloat angle = (odd * s + even) * tangent;
    return v_select(v_abs(y) > v_abs(x), (float)(PI / 2) - angle, angle);
}

VINLINE vfloat with_sign(vfloat magnitude, vfloat sign) { return (vfloat)((vint)magnitude | ((vint)sign & INT32_MIN)); }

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
    _Alignas(64) float x[TILE], y[TILE], z[TILE]; /* in the scan's frame, and later in the reference's */
    float planar[TILE], azimuth_tangent[TILE], elevation_tangent[TILE];
    int32_t valid[TILE], column[TILE], row[TILE], cell[TILE];
    int32_t a[TILE], b[TILE], c[TILE];
} tile;

VINLINE vpoint tile_point(const tile *t, int32_t i) {
    return (vpoint){v_load(t->x + i), v_load(t->y + i), v_load(t->z + i), {0}};
}

VINLINE void set_tile_point(tile *t, int32_t i, vpoint p) {
    v_store(t->x + i, p.x);
    v_store(t->y + i, p.y);
    v_store(t->z + i, p.z);
    v_store(t->planar + i, v_sqrt(p.x * p.x + p.y * p.y));
}

/* Gives each point its column, row and cell, clamped so that any input lands inside the grid. */
static void locate(const range_grid grid, tile *t, int32_t count) {
    for (int32_t i = 0; i < count; i += LANES) {
        v_store(t->azimuth_tangent + i, octant_tangent(v_load(t->y + i), v_load(t->x + i)));
        v_store(t->elevation_tangent + i, octant_tangent(v_load(t->z + i), v_load(t->planar + i)));
    }
    for (int32_t i = 0; i < count; i += LANES) {
        vfloat x = v_load(t->x + i), y = v_load(t->y + i), angle = quadrant_angle(v_load(t->azimuth_tangent + i), y, x);
        vfloat column = (with_sign(v_select(x < 0, (float)PI - angle, angle), -y) + (float)PI) * grid.columns_per_rad;
        v_store_int(t->column + i, v_truncate(v_keep(column < (float)grid.columns, column)));
    }
    for (int32_t i = 0; i < count; i += LANES) {
        vfloat z = v_load(t->z + i), angle = quadrant_angle(v_load(t->elevation_tangent + i), z, v_load(t->planar + i));
        vfloat band = (with_sign(angle, z) - grid.lowest_rad) * grid.bands_per_rad;
        v_store_int(t->row + i, v_truncate(v_min(v_max(band, v_splat(0)), v_splat((float)(grid.bands - 1)))));
    }
    if (!grid.band_rows) return;
    for (int32_t i = 0; i < ((count + LANES - 1) & -LANES); i++) t->row[i] = grid.band_rows[t->row[i]];
}

VINLINE vpoint from_origin(vpoint p, quad origin) {
    return (vpoint){p.x - origin[0], p.y - origin[1], p.z - origin[2], p.w};
}

static void enter_points(edgekit_eventifier *e, tile *t, int32_t first, int32_t count) {
    const range_grid grid = e->grid;
    const quad origin = e->origin_m, *points = e->points + 1 + first;
    for (int32_t i = 0; i < count; i += LANES) {
        vpoint q = v_load_points(points + i, NULL);
        v_store_int(t->valid + i, v_is_valid(q) & (v_iota() + i < count));
        set_tile_point(t, i, from_origin(q, origin));
    }
    locate(grid, t, count);
    int32_t *cells = e->point_cells + first;
    for (int32_t i = 0; i < count; i += LANES) {
        vint cell = cell_of(&grid, v_load_int(t->column + i), v_load_int(t->row + i));
        v_store_int(cells + i, v_select_int(v_load_int(t->valid + i), cell, v_splat_int(e->cell_count)));
        /* The scan moves little, so its neighbours are looked up near here. */
        __builtin_prefetch(e->lower + cell[0]);
        __builtin_prefetch(e->upper + cell[0]);
    }
}

static void find_neighbours(const edgekit_eventifier *e, tile *t, const transform move, int32_t count) {
    const range_grid grid = e->grid;
    const int32_t padded = (count + LANES - 1) & -LANES, *lower = e->lower, *upper = e->upper;
    if (!e->has_reference) {
        memset(t->a, 0, sizeof t->a);
        memset(t->b, 0, sizeof t->b);
        memset(t->c, 0, sizeof t->c);
        return;
    }
    for (int32_t i = 0; i < count; i += LANES) set_tile_point(t, i, v_apply(&move, tile_point(t, i)));
    locate(grid, t, count);
    for (int32_t i = 0; i < count; i += LANES)
        v_store_int(t->cell + i, cell_of(&grid, v_load_int(t->column + i), v_load_int(t->row + i)));
    for (int32_t i = 0; i < padded; i++) {
        t->a[i] = lower[t->cell[i]];
        t->b[i] = upper[t->cell[i]];
    }
    if (e->settings.model != EDGEKIT_MODEL_PLANE) return;
    for (int32_t i = 0; i < count; i += LANES) {
        vint column = v_load_int(t->column + i), side = v_select_int(column == 0, column + 1, column - 1);
        v_store_int(t->cell + i, cell_of(&grid, side, v_load_int(t->row + i)));
    }
    for (int32_t i = 0; i < padded; i++) t->c[i] = lower[t->cell[i]];
}

/* The point minus its foot point on the model's surface. */
VINLINE vpoint residual(edgekit_surface_model model, const quad *reference, quad origin, const tile *t, int32_t i,
                        vpoint p) {
    vpoint a = from_origin(v_load_points(reference, t->a + i), origin);
    vpoint b = from_origin(v_load_points(reference, t->b + i), origin);
    vpoint from_a = v_minus(p, a), along = v_minus(b, a);
    if (model == EDGEKIT_MODEL_POINT) {
        vpoint from_b = v_minus(p, b);
        return v_select_point(v_dot(from_b, from_b) < v_dot(from_a, from_a), from_b, from_a);
    }
    vfloat length_m2 = v_dot(along, along);
    vpoint from_line = v_minus(from_a, v_scaled(along, v_keep(length_m2 > 1e-20f, v_dot(from_a, along) / length_m2)));
    if (model == EDGEKIT_MODEL_LINE) return from_line;
    /* Collinear neighbours span no plane, so they fall back to the line. */
    vpoint normal = v_cross(along, v_minus(from_origin(v_load_points(reference, t->c + i), origin), a));
    vfloat normal_m4 = v_dot(normal, normal);
    vint has_plane = (v_load_int(t->c + i) != 0) & (normal_m4 > 1e-20f);
    return v_select_point(has_plane, v_scaled(normal, v_dot(from_a, normal) / normal_m4), from_line);
}

/* Appends the tile's events to those that its part has so far. */
static void classify(const edgekit_eventifier *e, const tile *t, const edgekit_scan *scan, int32_t first, int32_t count,
                     const edgekit_point_events *out, int32_t *part_indices, tally *part) {
    const edgekit_eventifier_settings settings = e->settings;
    const quad origin = e->origin_m;
    /* Whole vectors land here first, because the caller's arrays have no slack. */
    float deviation[TILE];
    uint8_t mask[TILE];
    int32_t indices[TILE], events = 0;
    vint valid_count = {0}, unreferenced_count = {0};
    for (int32_t i = 0; i < count; i += LANES) {
        /* This loop is bound by arithmetic, so it has time to fetch the next tile and the place of its copy. */
        for (int32_t next = first + TILE + i; next < MIN(first + TILE + i + LANES, e->count); next += 4) {
            if (scan) __builtin_prefetch((const char *)scan->fields.x.data + (size_t)next * scan->stride_bytes);
            __builtin_prefetch(e->points + next);
            __builtin_prefetch(e->reference + MIN(next + REFERENCE_AHEAD, settings.max_points), 0, 2);
        }
        __builtin_prefetch(out->deviation + first + i, 1);
        vpoint p = tile_point(t, i), offset = residual(settings.model, e->reference, origin, t, i, p);
        vpoint foot = v_minus(p, offset);
        vfloat distance = v_sqrt(v_dot(offset, offset)), range_m2 = v_dot(p, p), foot_m2 = v_dot(foot, foot);
        vfloat threshold = v_splat(settings.threshold_m);
        if (settings.threshold_per_m > 0) threshold += settings.threshold_per_m * v_sqrt(v_min(range_m2, foot_m2));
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
    memcpy(part_indices + part->events, indices, (size_t)events * sizeof *indices);
    part->events += events;
    part->invalid += count - v_sum_int(valid_count);
    part->unreferenced += v_sum_int(unreferenced_count);
}

quad *edgekit_eventifier_inbox(edgekit_eventifier *e) { return e->points + 1; }

void edgekit_eventifier_begin(edgekit_eventifier *e, int32_t count, const rigid *pose) {
    const rigid origin = edgekit_rigid_shift(e->origin_m[0], e->origin_m[1], e->origin_m[2]);
    e->count = count, e->has_pose = pose != NULL;
    e->pose = pose ? edgekit_rigid_multiply(*pose, origin) : origin;
    e->has_reference &= e->has_pose;
    e->to_reference = transform_from(edgekit_rigid_multiply(edgekit_rigid_invert(e->reference_pose), e->pose));
}

void edgekit_eventifier_classify(edgekit_eventifier *e, const edgekit_scan *scan, edgekit_point_events *out,
                                 int32_t begin, int32_t end) {
    tile t;
    for (int32_t part = begin; part < end; part++) {
        const int32_t start = part_start(e->count, TILE, part), stop = part_start(e->count, TILE, part + 1);
        tally found = {0};
        for (int32_t first = start; first < stop; first += TILE) {
            const int32_t count = MIN(TILE, stop - first);
            if (scan) read_points(e->points + 1 + first, scan, first, count);
            enter_points(e, &t, first, count);
            find_neighbours(e, &t, e->to_reference, count);
            classify(e, &t, scan, first, count, out, out->indices + start, &found);
        }
        e->tallies[part] = found;
    }
}

void edgekit_eventifier_collect(const edgekit_eventifier *e, edgekit_point_events *out) {
    out->count = out->invalid = out->unreferenced = 0;
    for (int32_t part = 0; part < EDGEKIT_PARTS; part++) {
        const tally found = e->tallies[part];
        if (found.events)
            memmove(out->indices + out->count, out->indices + part_start(e->count, TILE, part),
                    (size_t)found.events * sizeof *out->indices);
        out->count += found.events, out->invalid += found.invalid, out->unreferenced += found.unreferenced;
    }
}

void edgekit_eventifier_remember(edgekit_eventifier *e) {
    int32_t *cells = e->cells;
    const int32_t count = e->count, *point_cells = e->point_cells;
    for (int32_t i = 0; i < count; i++) cells[point_cells[i]] = 1 + i;
    tabulate_neighbours(e);
    quad *spare = e->reference;
    e->reference = e->points;
    e->points = spare;
    e->reference_pose = e->pose;
    e->has_reference = e->has_pose;
}

edgekit_status edgekit_eventifier_push(edgekit_eventifier *e, const edgekit_scan *given, edgekit_point_events *out) {
    if (!e || !out) return EDGEKIT_NULL_POINTER;
    if (out->struct_size != sizeof *out) return EDGEKIT_BAD_STRUCT_SIZE;
    edgekit_scan read;
    TRY(edgekit_read_scan(given, &read));
    const edgekit_scan *scan = &read;
    if (scan->count && (!out->mask || !out->deviation || !out->indices)) return EDGEKIT_NULL_POINTER;
    if (scan->count > e->settings.max_points) return EDGEKIT_OVER_CAPACITY;

    const rigid pose = scan->pose ? edgekit_rigid_from(scan->pose) : (rigid){0};
    edgekit_eventifier_begin(e, scan->count, scan->pose ? &pose : NULL);
    edgekit_eventifier_classify(e, scan, out, 0, EDGEKIT_PARTS);
    edgekit_eventifier_collect(e, out);
    edgekit_eventifier_remember(e);
    return EDGEKIT_OK;
}

edgekit_status edgekit_eventifier_reset(edgekit_eventifier *e) {
    if (!e) return EDGEKIT_NULL_POINTER;
    e->has_reference = false;
    return EDGEKIT_OK;
}

/* A row reaches halfway to the beams beside it. Those outside the beams are as high as the mean of the others. */
static void tabulate_rows(range_grid *grid, const float *beam_deg, int32_t beams) {
    double rising_deg[MAX_BEAMS] = {0};
    for (int32_t i = 0; i < beams; i++) {
        int32_t at = i;
        for (; at && rising_deg[at - 1] > beam_deg[i]; at--) rising_deg[at] = rising_deg[at - 1];
        rising_deg[at] = beam_deg[i];
    }
    const double first_deg = rising_deg[0], last_deg = rising_deg[beams - 1];
    const double step_deg = MAX((last_deg - first_deg) / MAX(beams - 1, 1), 0.1);
    const double lowest_deg = first_deg - (PADDING_ROWS + 0.5) * step_deg;
    const double band_deg = (last_deg + (PADDING_ROWS + 0.5) * step_deg - lowest_deg) / TABLE_BANDS;
    for (int32_t band = 0, beam = 0; band < TABLE_BANDS; band++) {
        const double at_deg = lowest_deg + (band + 0.5) * band_deg;
        while (beam < beams - 1 && 2 * at_deg > rising_deg[beam] + rising_deg[beam + 1]) beam++;
        const double outside_deg = at_deg - MIN(MAX(at_deg, first_deg), last_deg);
        grid->band_rows[band] = (uint16_t)(PADDING_ROWS + beam + 0.5 + outside_deg / step_deg);
    }
    grid->bands = TABLE_BANDS;
    grid->bands_per_rad = (float)(180 / PI / band_deg);
    grid->lowest_rad = (float)(lowest_deg * (PI / 180));
}

/* Row 1, the first point, is aligned. */
static quad *carve_points(carver *arena, size_t rows) {
    quad *start = carve(arena, EDGEKIT_ALIGNMENT + rows * sizeof(quad));
    return start ? start + EDGEKIT_ALIGNMENT / sizeof(quad) - 1 : NULL;
}

static edgekit_eventifier lay_out(const edgekit_sensor *sensor, const edgekit_eventifier_settings *settings,
                                  carver *arena) {
    const double row_rad = (sensor->vfov_deg[1] - sensor->vfov_deg[0]) * (PI / 180) / sensor->beams;
    const int32_t rows = sensor->beams + 2 * PADDING_ROWS;
    edgekit_eventifier e = {
        .settings = *settings,
        .grid = {sensor->columns, rows, rows, (float)(sensor->columns / (2 * PI)), (float)(1 / row_rad),
                 (float)(sensor->vfov_deg[0] * (PI / 180) - PADDING_ROWS * row_rad), NULL},
        .origin_m = {sensor->origin_m[0], sensor->origin_m[1], sensor->origin_m[2]},
        .reference_pose = edgekit_rigid_shift(0, 0, 0),
    };
    e.cell_count = ((e.grid.columns + LANES - 1) & -LANES) * e.grid.rows;
    const size_t scan_rows = (size_t)settings->max_points + EDGEKIT_SLACK;
    const size_t table_bytes = ((size_t)e.cell_count + 1) * sizeof(int32_t);
    carve(arena, sizeof e);
    e.points = carve_points(arena, scan_rows);
    e.reference = carve_points(arena, scan_rows);
    e.point_cells = carve(arena, scan_rows * sizeof(int32_t));
    e.cells = carve(arena, table_bytes);
    e.lower = carve(arena, table_bytes);
    e.upper = carve(arena, table_bytes);
    if (sensor->beam_deg) e.grid.band_rows = carve(arena, TABLE_BANDS * sizeof *e.grid.band_rows);
    return e;
}

edgekit_status edgekit_eventifier_bytes(const edgekit_sensor *given, const edgekit_eventifier_settings *settings,
                                        size_t *bytes) {
    if (!settings || !bytes) return EDGEKIT_NULL_POINTER;
    edgekit_sensor read;
    TRY(edgekit_read_sensor(given, &read));
    const edgekit_sensor *sensor = &read;
    if (settings->struct_size != sizeof *settings) return EDGEKIT_BAD_STRUCT_SIZE;
    const float *vfov = sensor->vfov_deg, *origin = sensor->origin_m;
    bool grid_ok = sensor->beams >= 1 && sensor->beams <= MAX_BEAMS && sensor->columns >= 2 &&
                   sensor->columns <= MAX_COLUMNS && vfov[0] >= -90 && vfov[0] < vfov[1] && vfov[1] <= 90 &&
                   origin[0] * origin[0] + origin[1] * origin[1] + origin[2] * origin[2] < MAX_RANGE_M2;
    for (int32_t i = 0; grid_ok && sensor->beam_deg && i < sensor->beams; i++)
        grid_ok = fabsf(sensor->beam_deg[i]) <= 90;
    bool settings_ok = (unsigned)settings->model <= EDGEKIT_MODEL_PLANE && settings->threshold_m >= 0 &&
                       settings->threshold_per_m >= 0 && settings->max_points >= 1 &&
                       settings->max_points <= MAX_POINTS;
    if (!grid_ok || !settings_ok) return EDGEKIT_BAD_ARGUMENT;
    carver arena = {0};
    lay_out(sensor, settings, &arena);
    *bytes = arena.used;
    return EDGEKIT_OK;
}

edgekit_status edgekit_eventifier_create(const edgekit_sensor *given, const edgekit_eventifier_settings *settings,
                                         void *arena, size_t bytes, edgekit_eventifier **eventifier) {
    size_t needed;
    if (!eventifier) return EDGEKIT_NULL_POINTER;
    edgekit_sensor sensor;
    TRY(edgekit_read_sensor(given, &sensor));
    TRY(edgekit_eventifier_bytes(&sensor, settings, &needed));
    TRY(check_arena(arena, bytes, needed));
    edgekit_eventifier *e = *eventifier = arena;
    *e = lay_out(&sensor, settings, &(carver){arena, 0});
    if (sensor.beam_deg) tabulate_rows(&e->grid, sensor.beam_deg, sensor.beams);
    e->points[0] = e->reference[0] = (quad){0};
    memset(e->cells, 0, (size_t)e->cell_count * sizeof *e->cells);
    return EDGEKIT_OK;
}
