/* The table of flags, from which both the parser and the help text work. */
#ifndef TRELLIS_LAUNCHER_FLAGS_H
#define TRELLIS_LAUNCHER_FLAGS_H

#include <stddef.h>

#include "launcher/options.h"

struct choice {
    const char *name;
    int32_t value;
};

struct flag {
    const char *name;
    enum flag_group group;
    enum flag_kind { SWITCH, TEXT, TEXTS, INT32, INT64, REAL, CHOICE, FORMAT } kind;
    size_t offset; /* in struct options */
    const char *value_name, *help;
    double min, max;
    const struct choice *choices; /* ends with a NULL name */
    const char *alias;
};

/* Ends with a NULL name. */
extern const struct flag flags[];

extern const struct options default_options;

#endif
