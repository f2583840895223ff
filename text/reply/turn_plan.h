/* What the parser and the grammar must both conclude about a turn before it starts. */
#ifndef TRELLIS_TEXT_REPLY_TURN_PLAN_H
#define TRELLIS_TEXT_REPLY_TURN_PLAN_H

#include "text/reply/table.h"
#include "text/reply/turn.h"

struct turn_plan {
    enum turn_start { MAY_REASON, IN_REASONING, IN_ANSWER } start;
    bool has_calls, has_strict, has_budget, has_grammar;

    /* White space could be part of a format that is not JSON. So only THINK_SEPARATOR, in full,
     * stands between reasoning and such an answer. */
    bool has_exact_separator;
};

struct turn_plan turn_plan(const struct turn *turn);

#endif
