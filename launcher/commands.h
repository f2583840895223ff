/* The table of commands, whose code is in launcher/commands/. */
#ifndef TRELLIS_LAUNCHER_COMMANDS_H
#define TRELLIS_LAUNCHER_COMMANDS_H

#include "base/error.h"
#include "comm/comm.h"
#include "launcher/options.h"

/* A command has either run_everywhere or run_on_rank_0. After it, main() then agrees on the
 * outcome. */
struct command {
    const char *name, *operands, *summary;
    int32_t n_operands;
    unsigned flag_groups;
    bool (*run_everywhere)(const struct options *o, struct comm *comm, struct error *err);
    bool (*run_on_rank_0)(const struct options *o, struct error *err);
    bool operand_is_optional;
    bool stops_on_request; /* see base/stop_request.h */
};

extern const struct command commands[]; /* ends with a NULL name */
extern const struct command bare_command;

bool command_bare(const struct options *o, struct comm *comm, struct error *err);
bool command_generate(const struct options *o, struct comm *comm, struct error *err);
bool command_perplexity(const struct options *o, struct comm *comm, struct error *err);
bool command_calibrate(const struct options *o, struct comm *comm, struct error *err);
bool command_batch(const struct options *o, struct comm *comm, struct error *err);
bool command_serve(const struct options *o, struct comm *comm, struct error *err);
bool command_bench(const struct options *o, struct comm *comm, struct error *err);
bool command_denoise(const struct options *o, struct comm *comm, struct error *err);
bool command_doctor(const struct options *o, struct comm *comm, struct error *err);
bool command_tokenize(const struct options *o, struct error *err);
bool command_pack(const struct options *o, struct error *err);
bool command_verify(const struct options *o, struct error *err);
bool command_plan(const struct options *o, struct error *err);

#endif
