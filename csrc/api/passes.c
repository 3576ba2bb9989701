#include "passes.h"

#include "platform/status.h"

enum {
  READS = PYCONV_READ,
  WRITES = PYCONV_WRITTEN,
  MAY_READ = READS | PYCONV_OPTIONAL,
  MAY_WRITE = WRITES | PYCONV_OPTIONAL
};

static const char *const pass_names[] = {"forward", "backward_data", "backward_weight",
                                         "backward_bias"};

static const struct {
  const char *name;
  role role;
  unsigned char use[PYCONV_PASSES];
} slots[PYCONV_SLOTS] = {
    /* clang-format off */
    /*                                                     forward   data    weight     bias */
    [PYCONV_INPUT]       = {"input",       ROLE_X,        {READS,    0,      READS,     0}},
    [PYCONV_WEIGHT]      = {"weight",      ROLE_W,        {READS,    READS,  0,         0}},
    [PYCONV_BIAS]        = {"bias",        ROLE_BIAS,     {MAY_READ, 0,      0,         0}},
    [PYCONV_RESIDUAL]    = {"residual",    ROLE_RESIDUAL, {MAY_READ, 0,      0,         0}},
    [PYCONV_OUTPUT]      = {"output",      ROLE_Y,        {WRITES,   0,      0,         0}},
    [PYCONV_GRAD_OUTPUT] = {"grad_output", ROLE_Y,        {0,        READS,  READS,     READS}},
    [PYCONV_GRAD_INPUT]  = {"grad_input",  ROLE_X,        {0,        WRITES, 0,         0}},
    [PYCONV_GRAD_WEIGHT] = {"grad_weight", ROLE_W,        {0,        0,      WRITES,    0}},
    [PYCONV_GRAD_BIAS]   = {"grad_bias",   ROLE_BIAS,     {0,        0,      MAY_WRITE, WRITES}},
    [PYCONV_MATRIX]      = {"matrix",      ROLE_MATRIX,   {MAY_READ, 0,      0,         0}},
    /* clang-format on */
};

const char *pyconv_pass_name(pyconv_pass pass) {
  return (unsigned)pass < PYCONV_PASSES ? pass_names[pass] : NULL;
}

const char *pyconv_slot_name(pyconv_slot slot) {
  return (unsigned)slot < PYCONV_SLOTS ? slots[slot].name : NULL;
}

unsigned pyconv_slot_use(pyconv_pass pass, pyconv_slot slot) {
  return pyconv_pass_name(pass) && pyconv_slot_name(slot) ? slots[slot].use[pass] : 0;
}

pyconv_status check_slot(pyconv_slot slot) {
  return pyconv_slot_name(slot) ? PYCONV_OK : INVALID("slot %d is no pyconv_slot", (int)slot);
}

role role_of(pyconv_slot slot) { return slots[slot].role; }

bool is_result(pyconv_slot slot) {
  unsigned uses = 0;
  for (int pass = 0; pass < PYCONV_PASSES; pass++) uses |= slots[slot].use[pass];
  return uses & WRITES;
}

pass_slots slots_of(const pyconv_problem *problem, pyconv_pass pass) {
  pass_slots used = {0};
  for (pyconv_slot slot = 0; slot < PYCONV_SLOTS; slot++) {
    unsigned use = slots[slot].use[pass];
    if (slot == PYCONV_MATRIX) use &= problem->matrix_columns ? READS : 0;
    if (use == WRITES) used.result = slot;
    if (use) used.slot[used.count] = slot, used.use[used.count++] = use;
  }
  return used;
}
