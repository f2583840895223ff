/* Tries a grammar in a process of its own, with limits on time, memory and stack.
 *
 * llguidance's own limits miss much: a chain of 3,000 references overflows its stack, and some
 * small schemas take it minutes. Neither can be stopped from inside, and a crash ends the job. */
#ifndef TRELLIS_TEXT_GRAMMAR_TRIAL_H
#define TRELLIS_TEXT_GRAMMAR_TRIAL_H

#include <sys/types.h>

#include "base/buffer.h"

/* The only argument with which the program must call trial_serve(), before anything else. */
#define TRIAL_ARGUMENT "--try-grammars"

/* A zeroed one is ready. Its process starts with the first grammar, and lasts until one ends it. */
struct trial {
    pid_t pid;
    int socket;
};

/* The error is ERROR_INPUT if the grammar is at fault. The table must be the same in each call. The
 * calling thread must block all signals, so that the process ignores those meant for the job. */
MUST_CHECK bool trial_run(struct trial *t, const struct buffer *table, const struct buffer *grammar,
                          struct error *err);
void trial_close(struct trial *t);

/* The life of that process. Returns its exit status. */
int trial_serve(void);

#endif
