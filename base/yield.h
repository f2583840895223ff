/* Giving way to other threads, for one that polls.
 *
 * To yield costs next to nothing on a core that is free, or shared with peers that soon wait in
 * their turn. A program that never waits keeps the core for a whole time slice, a thousand times
 * as long as an exchange, whereas a thread that sleeps gets the core back when it wakes. */
#ifndef TRELLIS_BASE_YIELD_H
#define TRELLIS_BASE_YIELD_H

#include <stdbool.h>

/* Yields and returns true, unless this thread has lately lost much time by yielding: then it had
 * better sleep. `now_s` is a fresh clock_seconds(). */
bool yield_if_cheap(double now_s);

#endif
