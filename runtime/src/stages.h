/* The data-dependent stages of the LiDAR path. Generated drivers call them, and so does training, through cffi.
 * Not a public interface. */
#ifndef EDGEKIT_STAGES_H
#define EDGEKIT_STAGES_H

#include "edgekit.h"

/* declarations */

/* Vector loops may read and write this many elements past the end of a buffer. */
enum { EDGEKIT_SLACK = 16 };
/* A stage that ends with `begin` and `end` does those of so many parts, or of two halves if it says so. Threads may do
 * different ones at once, and the result does not depend on who does which. It cannot fail. */
enum { EDGEKIT_PARTS = 16, EDGEKIT_HALVES = 2 };

/* The first six are a cloud's planes; pillars add the offsets from their mean and centre. */
typedef enum {
    EDGEKIT_X,
    EDGEKIT_Y,
    EDGEKIT_Z,
    EDGEKIT_INTENSITY,
    EDGEKIT_AGE,
    EDGEKIT_DEVIATION,
    EDGEKIT_MEAN_DX,
    EDGEKIT_MEAN_DY,
    EDGEKIT_MEAN_DZ,
    EDGEKIT_CENTER_DX,
    EDGEKIT_CENTER_DY,
    EDGEKIT_CENTER_DZ,
    EDGEKIT_FEATURES
} edgekit_feature;

enum { EDGEKIT_PLANES = 6, EDGEKIT_MAX_SWEEPS = 64 };

/* Oldest points first, in the detector's frame. */
typedef struct {
    float *planes[EDGEKIT_PLANES];
    int32_t count;
    int32_t newest; /* where the current scan starts */
    float range_m;  /* if positive, points farther than this from the sensor's vertical are out of range */
} edgekit_cloud;

/* The last is a control for studies: as many points as a sweep has events, but chosen at random. */
typedef enum { EDGEKIT_ALL_FULL, EDGEKIT_NEWEST_FULL, EDGEKIT_ALL_THINNED, EDGEKIT_ALL_RANDOM } edgekit_sweep_mode;

typedef struct {
    edgekit_eventifier_settings eventifier; /* its max_points is the capacity of a scan */
    edgekit_sweep_mode mode;
    int32_t sweeps, max_points; /* with no sweeps there is no eventifier either, and only screening is left */
    int64_t max_gap_us;
    float ground_z_m, intensity_max; /* as the model expects them */
    float frame_yaw_deg;             /* turns x forward, y left into the model's axes */
    float clear_older_m;             /* a sweep that is no longer the newest loses its points with x and y under this */
} edgekit_window_settings;

/* The usable points of the newest scan, de-skewed, in its own frame. */
typedef struct {
    const float *points; /* x, y, z and intensity; EDGEKIT_ALIGNMENT-aligned, with EDGEKIT_SLACK */
    int32_t count;
    double level[12]; /* row-major 3x4, to x forward, y left and z up from the ground */
} edgekit_screened;

typedef struct edgekit_window edgekit_window;

edgekit_status edgekit_window_bytes(const edgekit_sensor *sensor, const edgekit_window_settings *settings,
                                    size_t *bytes);
/* The arena has the size that edgekit_window_bytes gave. */
edgekit_window *edgekit_window_create(const edgekit_sensor *sensor, const edgekit_window_settings *settings,
                                      void *arena);
void edgekit_window_reset(edgekit_window *window);
/* As edgekit_push_pose, and from any thread too. */
edgekit_status edgekit_window_push_pose(edgekit_window *window, const double *pose, int64_t t_us);
/* From the next scan on, the cloud shows only so many sweeps, and only so far. Zero is no limit. The rest is kept. */
void edgekit_window_limit(edgekit_window *window, int32_t sweeps, float range_m);
/* These four screen and de-skew, eventify, level and stack a scan, in this order, the last two in halves. They add
 * their counts to the frame. With full sweeps the second may be left out, and the deviations are then zero. */
edgekit_status edgekit_window_take(edgekit_window *window, const edgekit_scan *scan, edgekit_frame *frame);
edgekit_status edgekit_window_eventify(edgekit_window *window, int32_t begin, int32_t end);
edgekit_status edgekit_window_settle(edgekit_window *window, edgekit_frame *frame, int32_t begin, int32_t end);
edgekit_status edgekit_window_stack(edgekit_window *window, int32_t begin, int32_t end);
/* Stands in for all four in a window with no sweeps. */
edgekit_status edgekit_window_screen(edgekit_window *window, const edgekit_scan *scan, edgekit_frame *frame);
const edgekit_screened *edgekit_window_screened(const edgekit_window *window);
const edgekit_cloud *edgekit_window_cloud(const edgekit_window *window);
/* Row-major 3x4, from the newest scan's frame to the detector's. */
const double *edgekit_window_to_detector(const edgekit_window *window);

typedef struct {
    float min_m[3], max_m[3], cell_m;
    int32_t columns, rows; /* along x and y; a pillar's index is row * columns + column */
    int32_t feature_count;
    edgekit_feature features[EDGEKIT_FEATURES];
    int32_t layers; /* zero for pillars; a voxel's index is its pillar's * layers + its layer */
    int32_t any_z;  /* a pillar takes the points above and below the range too */
} edgekit_grid;

/* Each point's pillar or voxel, or -1 if it is out of range. */
edgekit_status edgekit_locate(const edgekit_grid *grid, const edgekit_cloud *cloud, int32_t *cells, int32_t begin,
                              int32_t end);
/* Copies the points' slots, but with -1 for those past the first `most` of a slot, which is under 256. Sweeps count
 * from the newest, each in the order of its scan. `taken` has a byte for each slot, and ends as its number of points.
 */
edgekit_status edgekit_cap_points(const edgekit_cloud *cloud, const int32_t *slots, int32_t slot_count, int32_t most,
                                  uint8_t *taken, int32_t *capped);
/* Each point that has a slot will get a row. `starts` gets each part's first row, and then their number. `cells` are
 * those of edgekit_locate, and may be the slots too. */
edgekit_status edgekit_count_rows(const edgekit_cloud *cloud, const int32_t *cells, const int32_t *slots,
                                  int32_t *starts, int32_t *count, edgekit_frame *frame);
/* In halves. Four floats for each slot and one more: the sum of its points' offsets from the centre, and their number.
 */
edgekit_status edgekit_sum_slots(const edgekit_grid *grid, const edgekit_cloud *cloud, const int32_t *slots,
                                 int32_t slot_count, float *sums, int32_t begin, int32_t end);
/* Writes the features and the slot of each row. `sums` is null unless a feature needs the mean. */
edgekit_status edgekit_point_rows(const edgekit_grid *grid, const edgekit_cloud *cloud, const int32_t *slots,
                                  int32_t slot_count, const float *sums, const int32_t *starts, float *features,
                                  int32_t *row_slots, int32_t begin, int32_t end);
/* Appends a row of zeros for each slot that has points but fewer than `most`. It stands for the empty places of a
 * pillar, which some models let join the maximum. `taken` is that of edgekit_cap_points. */
edgekit_status edgekit_pad_rows(const uint8_t *taken, int32_t slot_count, int32_t most, int32_t width, float *features,
                                int32_t *row_slots, int32_t *count);

/* One group of classes in a CenterPoint head. */
typedef struct {
    int32_t columns, rows, first_class, classes;
    float min_m[2], cell_m;
    float min_logit;
    int32_t peaks_only; /* a cell must be the best of its 3x3 block */
    int32_t max_candidates, max_boxes;
    float max_iou;
    int32_t channels;    /* offset 2, z, log size 3, sin and cos of yaw, velocity 2, then optionally of twice the yaw */
    int32_t no_velocity; /* its channels are left out, and the boxes get NaN */
    int32_t best_class_only; /* a cell is a candidate for one class at most */
    float circle_m2;         /* if positive, centres within this squared distance suppress, in place of overlap */
    int32_t limits_center;   /* a box whose centre is outside the next range is dropped before suppression */
    float center_range_m[6];
} edgekit_head;

/* Picks the best cells of the group's logits [classes][rows][columns]; ties go to the lower index. */
edgekit_status edgekit_select(const edgekit_head *head, const float *logits, uint64_t *keys, int32_t *cells,
                              int32_t *count);
/* Decodes the candidates, suppresses overlaps and appends the rest to `boxes`, in the scan's frame. */
edgekit_status edgekit_decode(const edgekit_head *head, const uint64_t *keys, const float *regression, int32_t count,
                              const double *to_detector, edgekit_box *boxes, int32_t *box_count);
float edgekit_bev_iou(const edgekit_box *a, const edgekit_box *b);

/* end of declarations */
#endif
