#include "comm/workarounds/mca_defaults.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>

#include "base/buffer.h"
#include "base/range.h"

enum { ROOM_BYTES = 32 << 20 };

struct choice {
    const char *parameter, *variable, *value;
    const char *components; /* that the value names, under all their names */
};

/* Open MPI 5 calls its shared memory "sm", and still answers to "vader". */
static const struct choice PML = {"pml", "OMPI_MCA_pml", "ob1", "ob1"};
static const struct choice BTL = {"btl", "OMPI_MCA_btl", "self,vader", "self,vader,sm"};

/* Our waits decide when to yield (comm/wait.h). Open MPI would do so in every poll, if ranks
 * outnumber cores, and on a busy machine lose a time slice by each. */
static const struct choice NO_YIELD = {"mpi_yield_when_idle", "OMPI_MCA_mpi_yield_when_idle", "0",
                                       ""};

/* Variables that list files of parameters. mpirun's --tune and --am set the first two. */
static const char *const FILE_LISTS[] = {
    "OMPI_MCA_mca_base_envar_file_prefix", "OMPI_MCA_mca_base_param_file_prefix",
    "OMPI_MCA_mca_base_param_files", "OMPI_MCA_mca_param_files"};

static const char GAPS[] = " \t\r\n\"'=,";

/* The text after the first `word` of `text`, or NULL. */
static const char *after_word(const char *text, const char *word, size_t n_word)
{
    for (size_t n; (n = strcspn(text += strspn(text, GAPS), GAPS)) > 0; text += n)
        if (n == n_word && strncmp(text, word, n) == 0)
            return text + n + strspn(text + n, GAPS);
    return NULL;
}

/* A value either lists the components to use or, after a ^, those to avoid. One that only rules out
 * others, as distributions' own files do, leaves the choice open. */
static bool overrules(const char *value, const struct choice *choice)
{
    if (!value || !*value)
        return false;
    bool differs = *value != '^';
    const char *name = choice->components;
    for (size_t n; (n = strcspn(name += strspn(name, ","), ",")) > 0; name += n)
        differs |= after_word(value + 1, name, n) != NULL;
    return differs;
}

/* Lines read "btl = self,tcp", or "--mca btl self,tcp". */
static bool file_overrules(const char *path, const struct choice *choice)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    bool found = false;
    char *line = NULL;
    for (size_t capacity = 0; !found && getline(&line, &capacity, file) > 0;) {
        line[strcspn(line, "#")] = '\0';
        found = overrules(after_word(line, choice->parameter, strlen(choice->parameter)), choice);
    }
    free(line);
    fclose(file);
    return found;
}

/* A variable that is set here would outrank the user's files, so they are looked at first. */
static bool user_overrules(const struct choice *choice)
{
    struct buffer paths = {0};
    buffer_format(&paths, "%s/.openmpi/mca-params.conf", getenv("HOME") ? getenv("HOME") : "");
    bool found = overrules(getenv(choice->variable), choice) || file_overrules(paths.data, choice);
    for (int32_t i = 0; i < COUNT_OF(FILE_LISTS); i++) {
        buffer_truncate(&paths, 0);
        buffer_format(&paths, "%s", getenv(FILE_LISTS[i]) ? getenv(FILE_LISTS[i]) : "");
        for (char *rest = paths.data; rest && !found;)
            found = file_overrules(strsep(&rest, ",:"), choice);
    }
    buffer_close(&paths);
    return found;
}

static void prefer(const struct choice *choice)
{
    if (!user_overrules(choice))
        setenv(choice->variable, choice->value, 1);
}

/* Without room for Open MPI's file, 16 MiB at most, a rank would have no way to the others. The
 * launcher removes its own folder when the job ends. */
static void avoid_full_dev_shm(void)
{
    static const struct choice NAMES[] = {
        {"btl_vader_backing_directory", "OMPI_MCA_btl_vader_backing_directory", NULL, ""},
        {"btl_sm_backing_directory", "OMPI_MCA_btl_sm_backing_directory", NULL, ""}};
    const char *folder = getenv("PMIX_SERVER_TMPDIR");
    struct statvfs shm;
    if (folder && statvfs("/dev/shm", &shm) == 0 && shm.f_bavail * shm.f_frsize < ROOM_BYTES &&
        !user_overrules(&NAMES[0]) && !user_overrules(&NAMES[1]))
        setenv(NAMES[0].variable, folder, 1);
}

void mca_defaults_set(bool on_one_host)
{
    prefer(&NO_YIELD);
    if (on_one_host) {
        prefer(&PML);
        prefer(&BTL);
        avoid_full_dev_shm();
    }
}
