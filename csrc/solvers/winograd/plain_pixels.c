#include "plain_pixels.h"

/* The windows of one register tile stay in L1. */
enum { CHUNK_INPUTS = 64, CHUNK_TAPS = 9 };

static int64_t window_pitch(const job *j, const plain_plan *p) {
  return odd_lines(volume_of(p->chunks.size) * size_of(j->sum_type));
}

plain_plan plain_plan_of(const job *j, int64_t pixels, int64_t columns, int vectors) {
  const int64_t size = size_of(j->sum_type), panel = vectors * j->vectors->lanes;
  plain_plan p = {filter_grid(j, even_piece(j->inputs, CHUNK_INPUTS, 16), CHUNK_TAPS), vectors,
                  .sums_pitch = round_up(columns, j->vectors->lanes) * size};
  p.panel_bytes = volume_of(p.chunks.size) * panel * size;
  p.weights_at = reserve(&p.bytes, ceil_div(columns, panel) * p.panel_bytes);
  p.windows_at = reserve(&p.bytes, j->vectors->gemm->rows[vectors] * window_pitch(j, &p));
  p.sums_at = reserve(&p.bytes, pixels * p.sums_pitch);
  return p;
}

/* To [panel][tap][input][column]. */
static void pack_chunk(const worker *w, const plain_plan *p, const box *taps, columns outputs,
                       char *to) {
  const job *j = &w->plan->job;
  const int64_t size = size_of(j->sum_type), panel = p->vectors * j->vectors->lanes;
  for (int64_t done = 0; done < outputs.count; done += panel, to += p->panel_bytes) {
    view packed =
        pixel_view(to, j->sum_type, taps->count, taps->count[AXIS_INPUTS] * panel * size, size);
    packed.stride[AXIS_INPUTS] = panel * size;
    if (done + panel > outputs.count) memset(to, 0, (size_t)p->panel_bytes);
    gather_filter(j, &w->operands->filter, &packed, taps,
                  (columns){outputs.first + done, min64(outputs.count - done, panel)});
  }
}

/* To [tap][input]. */
static void copy_window(const job *j, const tile_source *source, const block_pixel *pixel,
                        const box *taps, char *to) {
  const int64_t *stride = source->pixels.stride;
  const size_t bytes = (size_t)(taps->count[AXIS_INPUTS] * size_of(j->sum_type));
  const char *image = source->pixels.data + pixel->position[AXIS_N] * stride[AXIS_N] +
                      taps->start[AXIS_INPUTS] * size_of(j->sum_type);
  int64_t first[4],
      step[4] = {0, j->axes[AXIS_D].dilation, source->pitch[AXIS_H], source->pitch[AXIS_W]};
  first[AXIS_D] =
      pixel->position[AXIS_D] * j->axes[AXIS_D].step + taps->start[AXIS_D] * step[AXIS_D];
  for (int axis = AXIS_H; axis <= AXIS_W; axis++)
    first[axis] = pixel->position[axis] * source->spacing[axis] + taps->start[axis] * step[axis] +
                  pixel->residue[axis];
  for (int64_t i = 0, d = first[AXIS_D]; i < taps->count[AXIS_D]; i++, d += step[AXIS_D]) {
    for (int64_t k = 0, h = first[AXIS_H]; k < taps->count[AXIS_H]; k++, h += step[AXIS_H]) {
      const bool row_exists = exists(source, AXIS_D, d) && exists(source, AXIS_H, h);
      for (int64_t l = 0, w = first[AXIS_W]; l < taps->count[AXIS_W];
           l++, w += step[AXIS_W], to += bytes) {
        if (!row_exists || !exists(source, AXIS_W, w)) memset(to, 0, bytes);
        else
          memcpy(to, image + d * stride[AXIS_D] + h * stride[AXIS_H] + w * stride[AXIS_W], bytes);
      }
    }
  }
}

void sum_plainly(const worker *w, const plain_plan *p, char *scratch, const tile_source *source,
                 const doubts *listed, columns outputs, const view *to, const int64_t pitch[4]) {
  const job *j = &w->plan->job;
  const int64_t size = size_of(j->sum_type);
  char *windows = scratch + p->windows_at, *sums = scratch + p->sums_at;
  product call = {.a = windows,
                  .b = scratch + p->weights_at,
                  .batch = &(offset_pair){0, 0},
                  .count = 1,
                  .n = outputs.count,
                  .a_row = window_pitch(j, p),
                  .a_step = size,
                  .b_step = p->vectors * j->vectors->lanes * size,
                  .b_panel = p->panel_bytes,
                  .c_row = p->sums_pitch,
                  .vectors = p->vectors};
  for (int64_t chunk = 0; chunk < p->chunks.total; chunk++) {
    const box taps = grid_box(&p->chunks, chunk);
    pack_chunk(w, p, &taps, outputs, scratch + p->weights_at);
    call.depth = volume_of(taps.count), call.add = chunk > 0;
    for (int64_t done = 0; done < listed->count; done += call.m) {
      call.m = min64(listed->count - done, j->vectors->gemm->rows[p->vectors]),
      call.c = sums + done * p->sums_pitch;
      for (int64_t i = 0; i < call.m; i++)
        copy_window(j, source, &listed->pixels[done + i], &taps, windows + i * call.a_row);
      j->vectors->gemm->multiply(&call);
    }
  }
  for (const block_pixel *pixel = listed->pixels; pixel < listed->pixels + listed->count; pixel++) {
    char *at = to->data;
    for (int axis = 0; axis < 4; axis++)
      at += (pixel->position[axis] * (axis < AXIS_H ? 1 : pitch[axis]) + pixel->residue[axis]) *
            to->stride[axis];
    memcpy(at, sums, (size_t)(outputs.count * size));
    sums += p->sums_pitch;
  }
}
