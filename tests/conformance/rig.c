#include "tests/conformance/rig.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

struct rig rig_open(struct backend *backend)
{
    return (struct rig){.backend = backend, .ok = true};
}

void rig_close(struct rig *rig)
{
    arena_close(&rig->arena);
}

static void fail_with(struct rig *rig, const char *format, va_list args) PRINTF_LIKE(2, 0);
static void fail_with(struct rig *rig, const char *format, va_list args)
{
    if (rig->ok)
        vsnprintf(rig->err.message, sizeof rig->err.message, format, args);
    rig->ok = false;
}

void rig_fail(struct rig *rig, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    fail_with(rig, format, args);
    va_end(args);
}

void rig_expect_bits(struct rig *rig, const float *got, const float *want, int32_t n,
                     const char *format, ...)
{
    for (int32_t i = 0; rig->ok && i < n; i++) {
        if (f32_bits(got[i]) == f32_bits(want[i]))
            continue;
        va_list args;
        va_start(args, format);
        fail_with(rig, format, args);
        va_end(args);
        error_advise(&rig->err, "column %d is %a, not %a", i, got[i], want[i]);
    }
}

struct dev_ptr rig_upload(struct rig *rig, const void *bytes, size_t n)
{
    struct dev_ptr copy = {0};
    rig->ok = rig->ok && backend_upload(rig->backend, &copy, bytes, n, &rig->err);
    return copy;
}

struct executable *rig_compile(struct rig *rig, struct program *program)
{
    struct program *kept = arena_take(&rig->arena, 1, sizeof *kept);
    *kept = *program;
    kept->ops =
        (struct op *)arena_copy(&rig->arena, kept->ops, (size_t)kept->n_ops * sizeof *kept->ops);
    program_close(program);
    struct executable *executable = NULL;
    rig->ok = rig->ok && rig->backend->compile(rig->backend, &executable, kept, &rig->err);
    return executable;
}

struct step *rig_step(struct rig *rig, struct step counts)
{
    struct step *step = arena_take(&rig->arena, step_bytes(&counts), 1);
    *step = counts;
    return step;
}

static struct step plain_counts(int32_t n_tokens, int32_t n_outputs)
{
    return (struct step){n_tokens > 0, n_tokens, n_outputs,
                         (int32_t)ceil_div(n_tokens, PAGE_TOKENS)};
}

struct step *rig_plain_step(struct rig *rig, int32_t n_tokens, int32_t n_outputs)
{
    struct step *step = rig_step(rig, plain_counts(n_tokens, n_outputs));
    if (n_tokens > 0)
        step_seqs(step)->n_tokens = n_tokens;
    for (int32_t i = 0; i < n_outputs; i++)
        step_outputs(step)[i] = i;
    for (int32_t i = 0; i < step->n_pages; i++)
        step_pages(step)[i] = i;
    return step;
}

struct program plain_program(enum op_rows rows, int32_t n_tokens, int32_t n_outputs)
{
    return (struct program){
        .rows = rows, .largest = plain_counts(n_tokens, n_outputs), .max_positions = n_tokens};
}

void rig_run(struct rig *rig, struct executable *executable, const struct step *step)
{
    struct backend *b = rig->backend;
    rig->ok = rig->ok && b->submit(b, executable, step, &rig->err) && b->wait(b, &rig->err);
}

static size_t sheet_floats(const struct sheet *sheet)
{
    return (size_t)sheet->n_rows * (size_t)sheet->tensor.stride;
}

struct sheet sheet_open(struct rig *rig, enum sentinel sentinel, int32_t n_rows, int32_t n_columns)
{
    struct sheet sheet = {
        {.stride = (int32_t)backend_tensor_bytes(1, n_columns) / 4}, n_rows, sentinel};
    rig->ok =
        rig->ok && backend_alloc_tensor(rig->backend, &sheet.tensor, n_rows, n_columns, &rig->err);
    sheet.host = arena_take(&rig->arena, sheet_floats(&sheet), sizeof(float));
    sheet_clear(&sheet);
    return sheet;
}

void sheet_clear(const struct sheet *sheet)
{
    for (size_t i = 0, n = sheet_floats(sheet); i < n; i++)
        sheet->host[i] = f32_from_bits(sheet->sentinel);
}

void sheet_write(struct rig *rig, const struct sheet *sheet)
{
    rig->ok = rig->ok && rig->backend->write(rig->backend, sheet->tensor.data, sheet->host,
                                             sheet_floats(sheet) * sizeof(float), &rig->err);
}

void sheet_collect(float *out, struct rig *rig, const struct sheet *sheet, int32_t n_rows,
                   struct range columns)
{
    rig->ok = rig->ok && rig->backend->read(rig->backend, sheet->host, sheet->tensor.data,
                                            sheet_floats(sheet) * sizeof(float), &rig->err);
    for (int32_t row = 0; rig->ok && row < sheet->n_rows; row++) {
        const float *values = sheet_row(sheet, row);
        for (int32_t c = 0; c < sheet->tensor.stride; c++)
            if (row < n_rows && range_has(columns, c))
                memcpy(out++, &values[c], sizeof *out);
            else if (f32_bits(values[c]) != sheet->sentinel)
                rig_fail(rig, "row %d, column %d was written, outside %d rows of %d columns", row,
                         c - columns.begin, n_rows, range_size(columns));
    }
}
