/* Finds the build id among the program's ELF notes. */
#include <link.h>
#include <stdio.h>
#include <string.h>

#include "base/range.h"
#include "engine/start/check_same.h"

enum { SHOWN_BYTES = 6 };

/* A note is a header, an owner's name and a value, each padded to the segment's alignment. */
static void read_notes(struct build_id *id, const unsigned char *at, int64_t n, int64_t alignment)
{
    ElfW(Nhdr) note;
    for (const unsigned char *end = at + n; end - at >= (int64_t)sizeof note;) {
        memcpy(&note, at, sizeof note);
        const unsigned char *value = at + round_up((int64_t)sizeof note + note.n_namesz, alignment);
        if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == sizeof ELF_NOTE_GNU &&
            memcmp(at + sizeof note, ELF_NOTE_GNU, sizeof ELF_NOTE_GNU) == 0)
            for (size_t i = 0; i < SHOWN_BYTES && i < note.n_descsz; i++)
                snprintf(id->text + 2 * i, 3, "%02x", value[i]);
        at = value + round_up(note.n_descsz, alignment);
    }
}

/* The program comes before its libraries, so the walk ends at once. */
static int read_program(struct dl_phdr_info *program, size_t size, void *id)
{
    (void)size;
    for (int i = 0; i < program->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &program->dlpi_phdr[i];
        /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        const unsigned char *start = (const unsigned char *)(program->dlpi_addr + segment->p_vaddr);
        if (segment->p_type == PT_NOTE)
            read_notes(id, start, (int64_t)segment->p_memsz, segment->p_align == 8 ? 8 : 4);
    }
    return 1;
}

struct build_id build_id_of_program(void)
{
    struct build_id id = {"none"};
    dl_iterate_phdr(read_program, &id);
    return id;
}
