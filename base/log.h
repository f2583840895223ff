/* Lines for the user, on standard error. Ranks mostly learn the same things, so the launcher
 * mutes all but rank 0; errors are never muted. */
#ifndef TRELLIS_BASE_LOG_H
#define TRELLIS_BASE_LOG_H

#include "base/error.h"

enum log_level { LOG_ERRORS, LOG_WARNINGS, LOG_EVERYTHING };

void log_set_level(enum log_level level);
bool log_shows(enum log_level level);

void log_info(const char *format, ...) PRINTF_LIKE(1, 2);
void log_warning(const char *format, ...) PRINTF_LIKE(1, 2);
void log_error(const char *format, ...) PRINTF_LIKE(1, 2);

#endif
