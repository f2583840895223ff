/* Clearing up a scratch folder. */
#ifndef TRELLIS_TESTS_SUPPORT_FOLDER_REMOVE_H
#define TRELLIS_TESTS_SUPPORT_FOLDER_REMOVE_H

#include <ftw.h>
#include <stdio.h>

static inline int remove_entry(const char *path, const struct stat *info, int type,
                               struct FTW *walk)
{
    (void)info, (void)type, (void)walk;
    remove(path);
    return 0;
}

/* Removes a folder and all that it holds, as far as it can. Follows no links. */
static inline void folder_remove(const char *path)
{
    nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

#endif
