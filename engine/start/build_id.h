/* The linker's hash of this program, which tells apart builds that have one version number. */
#ifndef TRELLIS_ENGINE_START_BUILD_ID_H
#define TRELLIS_ENGINE_START_BUILD_ID_H

/* The hash's first 12 hexadecimal digits, or "none" for a program that was linked without one. */
struct build_id {
    char text[16];
};
struct build_id build_id_of_program(void);

#endif
