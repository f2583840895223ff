/* Files that the assembler copies into the program. */
#ifndef TRELLIS_BASE_EMBED_H
#define TRELLIS_BASE_EMBED_H

#include <stdint.h>

/* At file scope: declares `symbol` as the bytes of the file, aligned to 64. The build must know
 * that the object depends on it. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define EMBED_FILE(symbol, path)                                                                   \
    __asm__(".pushsection .rodata\n.balign 64\n" #symbol ":\n.incbin \"" path "\"\n" #symbol       \
            "_end:\n.popsection");                                                                 \
    extern const char symbol[] __attribute__((visibility("hidden"))),                              \
        symbol##_end[] __attribute__((visibility("hidden")))
/* NOLINTEND(bugprone-macro-parentheses) */

#define EMBEDDED_BYTES(symbol) ((uintptr_t)symbol##_end - (uintptr_t)(symbol))

#endif
