#include "steps.h"

#include <math.h>

/* ---- Statistics and parameters ------------------------------------------ */

static bool has(const norm_job *j, pyconv_norm_slot slot) { return j->views[slot].data; }

static char *entry(const view *v, int64_t sample, int64_t index) {
  return v->data + sample * v->stride[AXIS_N] + index * v->stride[AXIS_C];
}

static double get(const norm_job *j, pyconv_norm_slot slot, int64_t sample, int64_t index,
                  double if_absent) {
  const view *v = &j->views[slot];
  if (!v->data) return if_absent;
  const char *at = entry(v, sample, index);
  return v->type == PYCONV_FLOAT64 ? *(const double *)at : *(const float *)at;
}

static void put(const norm_job *j, pyconv_norm_slot slot, int64_t sample, int64_t index,
                double value) {
  const view *v = &j->views[slot];
  if (v->type == PYCONV_FLOAT64) *(double *)entry(v, sample, index) = value;
  else *(float *)entry(v, sample, index) = (float)value;
}

/* A group's statistics as they are stored. Both passes start from these, and so agree on z. */
typedef struct statistics {
  double center, spread; /* the mean; the variance with eps */
} statistics;

static statistics statistics_of(const norm_job *j, int64_t sample, int64_t group) {
  if (j->p.statistics == PYCONV_NO_STATISTICS) return (statistics){0, 1};
  return (statistics){get(j, PYCONV_NORM_MEAN, sample, group, 0),
                      get(j, PYCONV_NORM_VARIANCE, sample, group, 0) + j->p.eps};
}

/* Whether a mean is so far out that its rounding to float32 would show in z, by 2^-19 or more.
 * Only then do the passes count what was rounded off, which the backward one must measure again. */
static bool is_far(const norm_plan *p, statistics s) {
  return p->job->p.statistics == PYCONV_MEASURED && p->real == PYCONV_FLOAT32 &&
         s.center * s.center > 1024 * s.spread;
}

static range groups_of(const norm_plan *p, const cell *c) {
  return (range){c->channels.first / p->group, c->channels.count / p->group};
}

static bool has_far_mean(const norm_plan *p, const cell *c) {
  const range groups = groups_of(p, c);
  for (int64_t g = 0; g < groups.count; g++) {
    if (is_far(p, statistics_of(p->job, c->sample, groups.first + g))) return true;
  }
  return false;
}

/* ---- Measuring ---------------------------------------------------------- */

/* Leaves each channel's mean, and its sum of squared deviations. Those are first taken from the
 * mean of a sixteenth of the pixels: whatever the values, that lies within 4 standard deviations
 * of the true one, so little cancels when they are moved there. */
static void measure(norm_worker *w, const cell *c, int64_t split) {
  const norm_plan *p = w->plan;
  const range pixels = split_pixels(p, split), pilot = {pixels.first, ceil_div(pixels.count, 16)};
  double *means = sums_of(p, c, split, 0), *squares = sums_of(p, c, split, 1);
  double centers[NORM_WIDTH];
  for (int64_t first = 0; first < c->channels.count; first += NORM_WIDTH) {
    const int64_t count = min64(c->channels.count - first, NORM_WIDTH);
    const cell part = {c->sample, .channels = {c->channels.first + first, count}};
    const sweep s = {p->kernels->moments,
                     {&p->operands[PYCONV_NORM_X]},
                     .coefficients = centers,
                     .coefficient_count = CENTER + 1,
                     .sums = means + first};
    memset(centers, 0, (size_t)count * sizeof(double));
    norm_sweep(w, &s, &part, pilot);
    const double per_pilot = 1 / (double)pilot.count, per_pixel = 1 / (double)pixels.count;
    for (int64_t i = 0; i < count; i++) centers[i] = means[first + i] * per_pilot;
    for (int64_t i = 0; p->real == PYCONV_FLOAT32 && i < count; i++) centers[i] = (float)centers[i];
    norm_sweep(w, &s, &part, pixels);
    for (int64_t i = 0; i < count; i++) {
      const double sum = means[first + i], move = sum * per_pixel;
      means[first + i] = centers[i] + move, squares[first + i] -= sum * move;
    }
  }
}

/* Joins the splits' moments in those of the first. Equal means stay just what they are. */
static void join_splits(const norm_plan *p, const cell *c) {
  double *means = sums_of(p, c, 0, 0), *squares = sums_of(p, c, 0, 1);
  for (int64_t split = 1; split < p->splits; split++) {
    const range pixels = split_pixels(p, split);
    const double share = (double)pixels.count / (double)(pixels.first + pixels.count);
    const double *more = sums_of(p, c, split, 0), weight = share * (double)pixels.first;
    for (int64_t i = 0; i < c->channels.count; i++) {
      const double gap = more[i] - means[i];
      means[i] += gap * share, squares[i] += more[p->span + i] + gap * gap * weight;
    }
  }
}

static double group_mean(const norm_plan *p, const double *means) {
  if (p->group == 1) return *means;
  double gaps = 0;
  for (int64_t i = 1; i < p->group; i++) gaps += means[i] - means[0];
  return means[0] + gaps / (double)p->group;
}

static void store_statistics(const norm_plan *p, const cell *c) {
  const range groups = groups_of(p, c);
  const double per_element = 1 / (double)(p->pixels * p->group);
  for (int64_t g = 0; g < groups.count; g++) {
    const double *means = c->sums + g * p->group, mean = group_mean(p, means);
    double squares = 0;
    for (int64_t i = 0; i < p->group; i++)
      squares += means[p->span + i] + (double)p->pixels * (means[i] - mean) * (means[i] - mean);
    put(p->job, PYCONV_NORM_MEAN, c->sample, groups.first + g, mean);
    put(p->job, PYCONV_NORM_VARIANCE, c->sample, groups.first + g,
        squares < 0 ? 0 : squares * per_element);
  }
}

/* The coefficients of z. TILT keeps the inverse deviation until the backward pass settles it. */
static void prepare(norm_worker *w, const cell *c, int64_t split) {
  (void)split;
  const norm_plan *p = w->plan;
  const norm_job *j = p->job;
  const bool measures = !j->backward && j->p.statistics == PYCONV_MEASURED;
  if (measures || has_far_mean(p, c)) join_splits(p, c);
  if (measures) store_statistics(p, c);
  const range groups = groups_of(p, c);
  for (int64_t g = 0, i = 0; g < groups.count; g++) {
    const statistics s = statistics_of(j, c->sample, groups.first + g);
    const double inverse = 1 / sqrt(s.spread);
    double remainder = is_far(p, s) ? group_mean(p, c->sums + i) - s.center : 0;
    /* More than a rounding: the caller's mean is not that of x, and holds as it is. */
    if (!(fabs(remainder) <= 0x1p-23 * fabs(s.center))) remainder = 0;
    for (const int64_t end = i + p->group; i < end; i++) {
      const double gain = inverse * get(j, PYCONV_NORM_SCALE, 0, c->channels.first + i, 1);
      const double shift = get(j, PYCONV_NORM_SHIFT, 0, c->channels.first + i, 0);
      coefficients_of(p, c, CENTER)[i] = s.center, c->remainders[i] = remainder;
      coefficients_of(p, c, GAIN)[i] = gain;
      coefficients_of(p, c, OFFSET)[i] = remainder ? shift - remainder * gain : shift;
      coefficients_of(p, c, TILT)[i] = inverse;
    }
  }
}

/* ---- Forward ------------------------------------------------------------ */

/* With every operand that the job has. */
static sweep full_sweep(const norm_plan *p, const cell *c, norm_kernel *kernel) {
  sweep s = {kernel, .activation = p->job->p.activation, .coefficients = c->coefficients,
             .coefficient_count = OFFSET + 1};
  for (int k = 0; k < NORM_OPERANDS; k++) s.operands[k] = has(p->job, k) ? &p->operands[k] : NULL;
  return s;
}

static void write_output(norm_worker *w, const cell *c, int64_t split) {
  const sweep s = full_sweep(w->plan, c, w->plan->kernels->forward);
  norm_sweep(w, &s, c, split_pixels(w->plan, split));
}

/* ---- Backward ----------------------------------------------------------- */

static void measure_if_far(norm_worker *w, const cell *c, int64_t split) {
  if (has_far_mean(w->plan, c)) measure(w, c, split);
}

/* Whether dx needs the sums, and so a sweep of its own. */
static bool is_tilted(const norm_job *j) {
  return j->p.statistics == PYCONV_MEASURED && has(j, PYCONV_NORM_DX);
}

static bool needs_sums(const norm_job *j) {
  return is_tilted(j) || has(j, PYCONV_NORM_DSCALE) || has(j, PYCONV_NORM_DSHIFT);
}

/* A result in which the first sweep leaves dz for the second, where that loses no bit and saves
 * an exponential or an operand. NULL for none. */
static const view *keeper_of_dz(const norm_plan *p) {
  const pyconv_activation activation = p->job->p.activation;
  const bool selects = activation <= PYCONV_RELU6;
  const bool costly = activation > PYCONV_LEAKY_RELU && activation != PYCONV_HARDSWISH;
  const bool wanted = has(p->job, PYCONV_NORM_DRESIDUAL);
  const view *v = &p->operands[wanted ? PYCONV_NORM_DRESIDUAL : PYCONV_NORM_DX];
  const bool exact = v->type == p->real || (selects && v->type == p->operands[PYCONV_NORM_DY].type);
  return exact && (wanted || costly) ? v : NULL;
}

static void sum_gradients(norm_worker *w, const cell *c, int64_t split) {
  const norm_plan *p = w->plan;
  sweep s = full_sweep(p, c, p->kernels->backward);
  if (needs_sums(p->job)) s.sums = sums_of(p, c, split, 0);
  if (is_tilted(p->job)) {
    s.operands[PYCONV_NORM_DX] = NULL;
    if (keeper_of_dz(p)) s.operands[PYCONV_NORM_DRESIDUAL] = keeper_of_dz(p);
  }
  norm_sweep(w, &s, c, split_pixels(p, split));
}

/* Leaves the cell's dshift and dscale in the first split's sums. With u = (x - mean) * inverse and
 * means over a group,  dx = gain dz - mean(gain dz) - u mean(gain dz u). */
static void settle_gradients(norm_worker *w, const cell *c, int64_t split) {
  const norm_plan *p = w->plan;
  double *dshift = sums_of(p, c, 0, 0), *dscale = sums_of(p, c, 0, 1);
  for (split = 1; split < p->splits; split++) {
    const double *more = sums_of(p, c, split, 0);
    for (int64_t i = 0; i < c->channels.count; i++)
      dshift[i] += more[i], dscale[i] += more[p->span + i];
  }
  const double *gain = coefficients_of(p, c, GAIN),
               per_element = 1 / (double)(p->pixels * p->group);
  double *tilt = coefficients_of(p, c, TILT), *level = coefficients_of(p, c, LEVEL);
  for (int64_t first = 0; first < c->channels.count; first += p->group) {
    const double inverse = tilt[first], remainder = c->remainders[first];
    double plain = 0, weighted = 0;
    for (int64_t i = first; i < first + p->group; i++) {
      dscale[i] = (remainder ? dscale[i] - remainder * dshift[i] : dscale[i]) * inverse;
      plain += gain[i] * dshift[i], weighted += gain[i] * dscale[i];
    }
    for (int64_t i = first; i < first + p->group; i++) {
      tilt[i] = -weighted * per_element * inverse;
      level[i] = -plain * per_element - remainder * tilt[i];
    }
  }
}

static void write_input_gradient(norm_worker *w, const cell *c, int64_t split) {
  const norm_plan *p = w->plan;
  sweep s = full_sweep(p, c, p->kernels->backward);
  s.tilted = true, s.coefficient_count = COEFFICIENTS, s.operands[PYCONV_NORM_DRESIDUAL] = NULL;
  if (keeper_of_dz(p)) {
    s.operands[PYCONV_NORM_DY] = keeper_of_dz(p), s.activation = PYCONV_IDENTITY;
    s.operands[PYCONV_NORM_RESIDUAL] = s.operands[PYCONV_NORM_Y] = NULL;
  }
  norm_sweep(w, &s, c, split_pixels(p, split));
}

void add_parameter_gradients(const norm_plan *p, const cell *c, double *totals) {
  for (int k = 0; k < 2; k++) {
    double *to = totals + k * p->job->p.c + c->channels.first;
    for (int64_t i = 0; i < c->channels.count; i++) to[i] += sums_of(p, c, 0, k)[i];
  }
}

void store_parameter_gradients(const norm_job *j, const double *totals) {
  for (int k = 0; k < 2; k++) {
    const pyconv_norm_slot slot = k ? PYCONV_NORM_DSCALE : PYCONV_NORM_DSHIFT;
    for (int64_t i = 0; has(j, slot) && i < j->p.c; i++) put(j, slot, 0, i, totals[k * j->p.c + i]);
  }
}

int norm_steps(const norm_job *j, norm_step steps[MAX_NORM_STEPS]) {
  int count = 0;
  if (j->p.statistics == PYCONV_MEASURED)
    steps[count++] = (norm_step){j->backward ? measure_if_far : measure, true};
  steps[count++] = (norm_step){prepare, false};
  steps[count++] = (norm_step){j->backward ? sum_gradients : write_output, true};
  if (needs_sums(j)) steps[count++] = (norm_step){settle_gradients, false};
  if (is_tilted(j)) steps[count++] = (norm_step){write_input_gradient, true};
  return count;
}
