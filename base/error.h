/* How a fallible function reports: it returns false and fills a struct error with what failed,
 * the offending value and the remedy. */
#ifndef TRELLIS_BASE_ERROR_H
#define TRELLIS_BASE_ERROR_H

#include <stdbool.h>

#define MUST_CHECK __attribute__((warn_unused_result))
#define PRINTF_LIKE(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

/* The kinds of error are the process's exit codes. ERROR_STOPPED is no fault: work stopped on
 * request, and the same command resumes it. */
enum error_kind { ERROR_RUNTIME = 1, ERROR_INPUT = 2, ERROR_STOPPED = 75 };

struct error {
    enum error_kind kind;
    char message[1536];
    char field[104];      /* the JSON field whose name opens the message, or empty */
    bool lacks_memory;    /* the work is too large for a device, and may fit on more of them */
    bool names_rank;      /* the message says which rank of the job failed */
    bool blames_template; /* the remedy is another chat template */
};

void error_fill(struct error *err, enum error_kind kind, const char *format, ...) PRINTF_LIKE(3, 4);

/* error_prefix() puts "<context>: " in front of the message, which is then about no one field, and
 * error_advise() puts "; <remedy>" after it. Both yield false, for `return work(err) ||
 * error_prefix(err, ...)`. */
#define error_prefix(err, ...) (error_add_context(err, __VA_ARGS__), error_false())
#define error_advise(err, ...) (error_add_remedy(err, __VA_ARGS__), error_false())
void error_add_context(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);
void error_add_remedy(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);

/* Reports a bad JSON field, and yields false. The message is its name in quotes, then the text. */
#define error_field(err, name, ...)                                                                \
    (error_fill(err, ERROR_INPUT, __VA_ARGS__), error_name_field(err, name, " "), error_false())

/* Puts a field's name in quotes and `separator` in front of the message, and sets `field`. */
void error_name_field(struct error *err, const char *name, const char *separator);

/* error_input() and error_runtime() yield false, for `return error_input(err, ...)`. They are
 * macros so that the static analyser sees that value. */
#define error_input(err, ...) (error_fill(err, ERROR_INPUT, __VA_ARGS__), error_false())
#define error_runtime(err, ...) (error_fill(err, ERROR_RUNTIME, __VA_ARGS__), error_false())

/* Reports bad input that `lacks_memory`, and yields false. */
#define error_no_room(err, ...)                                                                    \
    (error_fill(err, ERROR_INPUT, __VA_ARGS__), (err)->lacks_memory = true, error_false())

/* Reports bad input that `blames_template`, and yields false. */
#define error_template(err, ...)                                                                   \
    (error_fill(err, ERROR_INPUT, __VA_ARGS__), (err)->blames_template = true, error_false())

static inline bool error_false(void)
{
    return false;
}

#endif
