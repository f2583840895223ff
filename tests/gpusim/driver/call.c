#include "tests/gpusim/driver/call.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void driver_lock(void)
{
    pthread_mutex_lock(&lock);
}

void driver_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

struct call call_begin(const char *name)
{
    driver_lock();
    return (struct call){.name = name};
}

void call_end(struct call *call)
{
    (void)call;
    driver_unlock();
}

static void forbid_success(int status, void *unused)
{
    (void)unused;
    if (status == 0) {
        fflush(NULL);
        _exit(VIOLATION_EXIT_STATUS);
    }
}

void violation(const char *kind, const char *format, ...)
{
    static bool seen_one;
    if (!seen_one)
        on_exit(forbid_success, NULL);
    seen_one = true;

    char details[2048];
    va_list args;
    va_start(args, format);
    vsnprintf(details, sizeof details, format, args);
    va_end(args);
    for (char *c = details; *c; c++)
        if ((unsigned char)*c < ' ')
            *c = ' ';
    fprintf(stderr, "gpusim: %s: %s\n", kind, details);
}

void call_violation(struct call *call, CUresult result, const char *kind, const char *format, ...)
{
    char details[1800];
    va_list args;
    va_start(args, format);
    vsnprintf(details, sizeof details, format, args);
    va_end(args);
    violation(kind, "%s: %s", call->name, details);
    call->result = result;
}
