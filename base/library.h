/* Functions of a shared library that is opened at run time. */
#ifndef TRELLIS_BASE_LIBRARY_H
#define TRELLIS_BASE_LIBRARY_H

#include <dlfcn.h>
#include <stdbool.h>
#include <string.h>

/* A function's symbol, after any macro of its header has renamed it. */
#define SYMBOL_OF(function) SYMBOL_AS_WRITTEN(function)
#define SYMBOL_AS_WRITTEN(function) #function

/* Sets the function pointer at `out` to a symbol's address, for which ISO C has no cast. */
static inline bool library_find(void *out, void *library, const char *symbol)
{
    void *address = dlsym(library, symbol);
    memcpy(out, &address, sizeof address);
    return address != NULL;
}

#endif
