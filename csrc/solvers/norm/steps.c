#include "steps.h"

#include <math.h>

/* ---- Statistics and parameters ------------------------------------------ */

static bool has(const norm_job *j, pyconv_norm_slot slot) { return j->views[slot].data; }

static range groups_of(const norm_plan *p, const cell *c) {
  return (range){c->channels.first / p->group, c->channels.count / p->group};
}

static char *entry_of(const view *v, int64_t sample, int64_t index) {
  return v->data + sample * v->stride[AXIS_N] + index * v->stride[AXIS_C];
}

static void get(const norm_job *j, pyconv_norm_slot slot, int64_t sample, range entries,
                double if_absent, double *to) {
  const view v = j->views[slot];
  for (int64_t i = 0; !v.data && i < entries.count; i++) to[i] = if_absent;
  for (int64_t i = 0; v.data && i < entries.count; i++) {
    const char *at = entry_of(&v, sample, entries.first + i);
    to[i] = v.type == PYCONV_FLOAT64 ? *(const double *)at : *(const float *)at;
  }
}

static void put(const norm_job *j, pyconv_norm_slot slot, int64_t sample, range entries,
                const double *from) {
  const view v = j->views[slot];
  for (int64_t i = 0; v.data && i < entries.count; i++) {
    char *at = entry_of(&v, sample, entries.first + i);
    if (v.type == PYCONV_FLOAT64) *(double *)at = from[i];
    else *(float *)at = (float)from[i];
  }
}

/* From an entry for each group to one for each channel, in place. */
static void repeat_by_channel(const norm_plan *p, const cell *c, double *values) {
  for (int64_t g = c->channels.count / p->group - 1; p->group > 1 && g >= 0; g--) {
    for (int64_t i = p->group - 1; i >= 0; i--) values[g * p->group + i] = values[g];
  }
}

/* Whether a mean is so far out that its rounding to float32 would show in z, by 2^-19 or more.
 * Only then do the passes count what was rounded off, which the backward one must measure again. */
static bool is_far(double mean, double variance, double eps) {
  return mean * mean > 1024 * (variance + eps);
}

static bool has_far_mean(const norm_plan *p) {
  enum { PIECE = 256 };
  const norm_job *j = p->job;
  const int64_t groups = j->p.c / p->group;
  double means[PIECE], variances[PIECE];
  bool found = false;
  for (int64_t sample = 0; p->real == PYCONV_FLOAT32 && sample < p->samples; sample++) {
    for (int64_t first = 0; first < groups; first += PIECE) {
      const range piece = {first, min64(groups - first, PIECE)};
      get(j, PYCONV_NORM_MEAN, sample, piece, 0, means);
      get(j, PYCONV_NORM_VARIANCE, sample, piece, 0, variances);
      for (int64_t i = 0; i < piece.count; i++) found |= is_far(means[i], variances[i], j->p.eps);
    }
  }
  return found;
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
    const cell part = narrowed_cell(c, first, NORM_WIDTH);
    const int64_t count = part.channels.count;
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

/* Joins a group's channels likewise. Entry g then has group g's mean, and its variance. */
static void join_channels(const norm_plan *p, const cell *c) {
  double *means = sums_of(p, c, 0, 0), *squares = sums_of(p, c, 0, 1);
  const int64_t groups = groups_of(p, c).count;
  for (int64_t g = 0; p->group > 1 && g < groups; g++) {
    const int64_t first = g * p->group, end = first + p->group;
    double gaps = 0, total = 0;
    for (int64_t i = first; i < end; i++) gaps += means[i] - means[first];
    const double mean = means[first] + gaps / (double)p->group;
    for (int64_t i = first; i < end; i++)
      total += squares[i] + (double)p->pixels * (means[i] - mean) * (means[i] - mean);
    means[g] = mean, squares[g] = total;
  }
  const double per_element = 1 / (double)(p->pixels * p->group);
  for (int64_t g = 0; g < groups; g++) squares[g] = squares[g] < 0 ? 0 : squares[g] * per_element;
}

/* The coefficients of z. Both passes start from the statistics as they are stored, and so agree.
 * TILT keeps the inverse deviation until the backward pass settles it. */
static void set_coefficients(const norm_plan *p, const cell *c, const double *exact_means) {
  const norm_job *j = p->job;
  const range groups = groups_of(p, c);
  const double eps = j->p.statistics == PYCONV_NO_STATISTICS ? 0 : j->p.eps;
  double *centers = coefficients_of(p, c, CENTER), *inverses = coefficients_of(p, c, TILT);
  double *gains = coefficients_of(p, c, GAIN), *offsets = coefficients_of(p, c, OFFSET);
  get(j, PYCONV_NORM_MEAN, c->sample, groups, 0, centers);
  get(j, PYCONV_NORM_VARIANCE, c->sample, groups, 1, inverses);
  for (int64_t g = 0; g < groups.count; g++) {
    const double rest =
        exact_means && is_far(centers[g], inverses[g], eps) ? exact_means[g] - centers[g] : 0;
    /* If it is more than a rounding, the caller's mean is not that of x, and holds as it is. */
    c->remainders[g] = fabs(rest) <= 0x1p-23 * fabs(centers[g]) ? rest : 0;
    inverses[g] = 1 / sqrt(inverses[g] + eps);
  }
  repeat_by_channel(p, c, centers), repeat_by_channel(p, c, inverses);
  repeat_by_channel(p, c, c->remainders);
  get(j, PYCONV_NORM_SCALE, 0, c->channels, 1, gains);
  get(j, PYCONV_NORM_SHIFT, 0, c->channels, 0, offsets);
  for (int64_t i = 0; i < c->channels.count; i++) gains[i] *= inverses[i];
  for (int64_t i = 0; exact_means && i < c->channels.count; i++)
    offsets[i] -= c->remainders[i] * gains[i];
}

static void settle_as_given(const norm_plan *p, const cell *c) { set_coefficients(p, c, NULL); }

static void settle_as_measured(const norm_plan *p, const cell *c) {
  const double *means = sums_of(p, c, 0, 0);
  join_splits(p, c), join_channels(p, c);
  if (!p->job->backward) {
    put(p->job, PYCONV_NORM_MEAN, c->sample, groups_of(p, c), means);
    put(p->job, PYCONV_NORM_VARIANCE, c->sample, groups_of(p, c), sums_of(p, c, 0, 1));
  }
  set_coefficients(p, c, p->real == PYCONV_FLOAT32 ? means : NULL);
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
  const bool costly =
      activation == PYCONV_GELU || activation == PYCONV_SILU || activation == PYCONV_SIGMOID;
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
static void settle_gradients(const norm_plan *p, const cell *c) {
  double *dshift = sums_of(p, c, 0, 0), *dscale = sums_of(p, c, 0, 1);
  for (int64_t split = 1; split < p->splits; split++) {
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
      dscale[i] = (dscale[i] - remainder * dshift[i]) * inverse;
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
  sweep s = full_sweep(p, c, p->kernels->tilted);
  s.coefficient_count = COEFFICIENTS, s.operands[PYCONV_NORM_DRESIDUAL] = NULL;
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
  put(j, PYCONV_NORM_DSHIFT, 0, (range){0, j->p.c}, totals);
  put(j, PYCONV_NORM_DSCALE, 0, (range){0, j->p.c}, totals + j->p.c);
}

int norm_steps(const norm_plan *p, norm_step steps[MAX_NORM_STEPS]) {
  const norm_job *j = p->job;
  const bool measures = j->p.statistics == PYCONV_MEASURED && (!j->backward || has_far_mean(p));
  int count = 0;
  if (measures) steps[count++] = (norm_step){measure, .backwards = !j->backward};
  steps[count++] = (norm_step){.settle = measures ? settle_as_measured : settle_as_given};
  steps[count++] =
      (norm_step){j->backward ? sum_gradients : write_output, .backwards = is_tilted(j)};
  if (needs_sums(j)) steps[count++] = (norm_step){.settle = settle_gradients};
  if (is_tilted(j)) steps[count++] = (norm_step){.sweep = write_input_gradient};
  return count;
}
