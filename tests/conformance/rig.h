/* One case's use of one back end. The first failure sticks, and later calls then leave the back end
 * alone, so that a case reads straight through. */
#ifndef TRELLIS_TESTS_CONFORMANCE_RIG_H
#define TRELLIS_TESTS_CONFORMANCE_RIG_H

#include "base/arena.h"
#include "kernels/backend.h"

struct rig {
    struct backend *backend;
    struct arena arena;
    bool ok;
    struct error err;
};

/* The bits of whatever a case does not set. An input's are NaN, to spoil any result that uses them.
 * An output's are not, because a stray row computed from NaN could have the very same bits. */
enum sentinel { SHEET_IN = 0x7FC00000, SHEET_OUT = 0x3EC5E471 };

/* A tensor with a copy on the host. */
struct sheet {
    struct tensor tensor;
    int32_t n_rows;
    enum sentinel sentinel;
    float *host;
};

struct rig rig_open(struct backend *backend);
void rig_close(struct rig *rig);
void rig_fail(struct rig *rig, const char *format, ...) PRINTF_LIKE(2, 3);

/* The format says what is being compared. */
void rig_expect_bits(struct rig *rig, const float *got, const float *want, int32_t n,
                     const char *format, ...) PRINTF_LIKE(5, 6);

struct dev_ptr rig_upload(struct rig *rig, const void *bytes, size_t n);

/* Takes over the ops of `program`. */
struct executable *rig_compile(struct rig *rig, struct program *program);

/* A zeroed step with these counts. */
struct step *rig_step(struct rig *rig, struct step counts);

/* One sequence from position 0 if there are tokens; the outputs are the first ones. */
struct step *rig_plain_step(struct rig *rig, int32_t n_tokens, int32_t n_outputs);

/* An empty program whose largest step is rig_plain_step()'s. */
struct program plain_program(enum op_rows rows, int32_t n_tokens, int32_t n_outputs);

void rig_run(struct rig *rig, struct executable *executable, const struct step *step);

struct sheet sheet_open(struct rig *rig, enum sentinel sentinel, int32_t n_rows, int32_t n_columns);
void sheet_clear(const struct sheet *sheet);
void sheet_write(struct rig *rig, const struct sheet *sheet);

static inline float *sheet_row(const struct sheet *sheet, int64_t row)
{
    return sheet->host + row * sheet->tensor.stride;
}

/* Reads these columns of the first rows, end to end. Fails unless all else is still sentinels. */
void sheet_collect(float *out, struct rig *rig, const struct sheet *sheet, int32_t n_rows,
                   struct range columns);

#endif
