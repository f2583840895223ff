#include "base/yield.h"

#include <math.h>
#include <sched.h>

#include "base/clock.h"

/* Beside a program that never waits, nearly every yield is slow. On a quiet machine, thousands of
 * quick yields follow each interruption and wipe out its loss. */
static const double SLOW_S = 5e-4, KEPT_BY_QUICK_YIELD = 0.98, BEARABLE_LOSS_S = 0.02;

/* The pause grows with the loss, so that trying again takes a small share of the time. */
static const double PAUSE_PER_LOSS = 2, LONGEST_PAUSE_S = 0.2;

static _Thread_local double loss_s, resume_at_s;

bool yield_if_cheap(double now_s)
{
    if (now_s < resume_at_s)
        return false;
    sched_yield();
    double back_at_s = clock_seconds();
    if (back_at_s - now_s < SLOW_S) {
        loss_s = loss_s < SLOW_S ? 0 : loss_s * KEPT_BY_QUICK_YIELD;
        return true;
    }
    loss_s = fmin(loss_s + back_at_s - now_s, LONGEST_PAUSE_S / PAUSE_PER_LOSS);
    if (loss_s > BEARABLE_LOSS_S)
        resume_at_s = back_at_s + PAUSE_PER_LOSS * loss_s;
    return true;
}
