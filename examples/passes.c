/* The three passes of one layer, from C. In the top folder:
 *
 *   make
 *   cc -Iinclude examples/passes.c -Lbuild -lpyconv -Wl,-rpath,"$PWD/build" -o build/passes
 *   build/passes
 *
 * Convolution is linear in x and in w, so <y, dy> = <x, dx> = <w, dw>. */
#include <pyconv.h>
#include <stdio.h>
#include <stdlib.h>

enum { N = 2, C = 16, K = 32, SIDE = 14, TAPS = 3 };
enum { X_SIZE = N * SIDE * SIDE * C, W_SIZE = K * TAPS * TAPS * C, Y_SIZE = N * SIDE * SIDE * K };

static const pyconv_problem problem = {.dtype = PYCONV_FLOAT32,
                                       .rank = 2,
                                       .n = N,
                                       .c = C,
                                       .k = K,
                                       .groups = 1,
                                       .input = {SIDE, SIDE},
                                       .kernel = {TAPS, TAPS},
                                       .stride = {1, 1},
                                       .dilation = {1, 1},
                                       .pad_before = {1, 1},
                                       .pad_after = {1, 1}};

static void check(pyconv_status status) {
  if (status == PYCONV_OK) return;
  fprintf(stderr, "%s: %s\n", pyconv_status_message(status), pyconv_last_error());
  exit(EXIT_FAILURE);
}

static void bind_channels_last(pyconv_handle *handle, pyconv_slot slot, float *data) {
  pyconv_tensor tensor;
  check(pyconv_dense_tensor(&problem, slot, PYCONV_CHANNELS_LAST, data, &tensor));
  check(pyconv_bind(handle, slot, &tensor));
}

static void fill(float *data, int size) {
  for (int i = 0; i < size; i++) data[i] = (float)(rand() % 100) / 100;
}

static double dot(const float *a, const float *b, int size) {
  double sum = 0;
  for (int i = 0; i < size; i++) sum += (double)a[i] * b[i];
  return sum;
}

int main(void) {
  static float x[X_SIZE], dx[X_SIZE], w[W_SIZE], dw[W_SIZE], y[Y_SIZE], dy[Y_SIZE];
  fill(x, X_SIZE);
  fill(w, W_SIZE);
  fill(dy, Y_SIZE);

  pyconv_handle *handle;
  check(pyconv_handle_create(&problem, NULL, &handle));
  bind_channels_last(handle, PYCONV_INPUT, x);
  bind_channels_last(handle, PYCONV_WEIGHT, w);
  bind_channels_last(handle, PYCONV_OUTPUT, y);
  bind_channels_last(handle, PYCONV_GRAD_OUTPUT, dy);
  bind_channels_last(handle, PYCONV_GRAD_INPUT, dx);
  bind_channels_last(handle, PYCONV_GRAD_WEIGHT, dw);
  check(pyconv_execute(handle, PYCONV_FORWARD, 0));
  check(pyconv_execute(handle, PYCONV_BACKWARD_DATA, 0));
  check(pyconv_execute(handle, PYCONV_BACKWARD_WEIGHT, 0));
  pyconv_handle_destroy(handle);

  printf("<y, dy> = %.1f\n", dot(y, dy, Y_SIZE));
  printf("<x, dx> = %.1f\n", dot(x, dx, X_SIZE));
  printf("<w, dw> = %.1f\n", dot(w, dw, W_SIZE));
  return EXIT_SUCCESS;
}
