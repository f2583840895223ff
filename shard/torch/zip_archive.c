#include "shard/torch/zip_archive.h"

#include <stdlib.h>
#include <zip.h>

#include "base/memory.h"
#include "base/range.h"

/* A member takes about 100 bytes of the directory. */
enum { MAX_DIRECTORY_BYTES = 64 << 20 };

struct zip_archive {
    const struct file_view *file;
    zip_t *zip;
    zip_error_t problem;
    int64_t at;                    /* libzip's position in the file */
    int64_t last_read, last_bytes; /* where libzip's latest read began, and its length */
    int64_t n_read_bytes;
    bool read_failed; /* `cause` says why */
    struct error cause;
};

static zip_int64_t serve_read(struct zip_archive *a, void *out, zip_uint64_t length)
{
    int64_t n = min_i64((int64_t)(length & INT64_MAX), a->file->size - a->at);
    a->n_read_bytes += n;
    bool ok = a->zip || a->n_read_bytes <= MAX_DIRECTORY_BYTES ||
              error_input(&a->cause, "its ZIP directory is over the limit of %s",
                          size_text(MAX_DIRECTORY_BYTES).text);
    if (!ok || !file_view_read(out, a->file, a->at, n, &a->cause)) {
        a->read_failed = true;
        zip_error_set(&a->problem, ZIP_ER_READ, 0);
        return -1;
    }
    a->last_read = a->at;
    a->last_bytes = n;
    a->at += n;
    return n;
}

/* The callback through which libzip reads the file. */
static zip_int64_t serve(void *context, void *data, zip_uint64_t length, zip_source_cmd_t command)
{
    struct zip_archive *a = context;
    switch (command) {
    case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    case ZIP_SOURCE_READ:
        return serve_read(a, data, length);
    case ZIP_SOURCE_TELL:
        return a->at;
    case ZIP_SOURCE_SEEK: {
        zip_int64_t to = zip_source_seek_compute_offset(
            (zip_uint64_t)a->at, (zip_uint64_t)a->file->size, data, length, &a->problem);
        a->at = to < 0 ? a->at : to;
        return to < 0 ? -1 : 0;
    }
    case ZIP_SOURCE_STAT: {
        zip_stat_t *info = data;
        info->size = (zip_uint64_t)a->file->size;
        info->valid |= ZIP_STAT_SIZE;
        return sizeof *info;
    }
    case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&a->problem, data, length);
    default:
        return 0;
    }
}

static bool refuse(const struct zip_archive *a, const char *part, const char *problem,
                   struct error *err)
{
    if (!a->read_failed)
        return error_input(err, "%s is cut short or damaged (%s); copy or download the file again",
                           part, problem);
    *err = a->cause;
    return false;
}

bool zip_archive_open(struct zip_archive **out, const struct file_view *file, struct error *err)
{
    struct zip_archive *a = memory_zeroed(1, sizeof *a);
    a->file = file;
    zip_error_t problem;
    zip_error_init(&problem);
    zip_source_t *source = zip_source_function_create(serve, a, &problem);
    a->zip = source ? zip_open_from_source(source, ZIP_RDONLY, &problem) : NULL;
    *out = a->zip ? a : NULL;
    if (!a->zip) {
        refuse(a, "its ZIP archive", zip_error_strerror(&problem), err);
        zip_source_free(source);
        free(a);
    }
    zip_error_fini(&problem);
    return *out != NULL;
}

void zip_archive_close(struct zip_archive *archive)
{
    if (archive)
        zip_discard(archive->zip);
    free(archive);
}

const char *zip_archive_first(const struct zip_archive *archive)
{
    const char *name = zip_get_name(archive->zip, 0, 0);
    return name ? name : "";
}

bool zip_archive_has(const struct zip_archive *archive, const char *name)
{
    return zip_name_locate(archive->zip, name, 0) >= 0;
}

/* Reads the first n bytes. Reading on, to the end, has libzip compare the CRC. */
static bool read_start(void *out, struct zip_archive *a, const zip_stat_t *member, int64_t n,
                       bool check, struct error *err)
{
    zip_file_t *stream = zip_fopen_index(a->zip, member->index, 0);
    if (!stream)
        return refuse(a, member->name, zip_strerror(a->zip), err);
    char beyond = 0;
    bool ok = (zip_fread(stream, out, (zip_uint64_t)n) == n &&
               (!check || zip_fread(stream, &beyond, 1) == 0)) ||
              refuse(a, member->name, zip_file_strerror(stream), err);
    zip_fclose(stream);
    return ok;
}

static bool find(zip_stat_t *member, const struct zip_archive *a, const char *name,
                 struct error *err)
{
    return zip_stat(a->zip, name, 0, member) == 0 ||
           error_input(err, "its ZIP archive lacks %s", name);
}

bool zip_archive_read(struct buffer *out, struct zip_archive *archive, const char *name,
                      int64_t max_bytes, struct error *err)
{
    zip_stat_t member;
    if (!find(&member, archive, name, err))
        return false;
    if (member.size > (zip_uint64_t)max_bytes)
        return error_input(err, "%s is over the limit of %s", name, size_text(max_bytes).text);
    *out = (struct buffer){memory_zeroed(member.size + 1, 1), member.size, member.size + 1};
    return read_start(out->data, archive, &member, (int64_t)member.size, member.crc != 0, err);
}

/* libzip does not tell where a member starts, but shows it by fetching the first byte. */
bool zip_archive_locate(int64_t *offset, int64_t *size_bytes, struct zip_archive *archive,
                        const char *name, struct error *err)
{
    zip_stat_t member;
    if (!find(&member, archive, name, err))
        return false;
    if (member.comp_method != ZIP_CM_STORE || member.encryption_method != ZIP_EM_NONE)
        return error_input(err,
                           "%s is compressed or encrypted, so ranks cannot read parts of it; use "
                           "the file as torch.save wrote it",
                           name);
    *offset = *size_bytes = 0;
    if (member.size == 0)
        return true;
    char first = 0;
    if (!read_start(&first, archive, &member, 1, false, err))
        return false;
    if (archive->last_bytes != 1)
        return error_runtime(err, "libzip %s reads ahead, so %s cannot be found in the file",
                             zip_libzip_version(), name);
    if (member.size != member.comp_size ||
        member.size > (zip_uint64_t)(archive->file->size - archive->last_read))
        return refuse(archive, name, "its size is wrong", err);
    *offset = archive->last_read;
    *size_bytes = (int64_t)member.size;
    return true;
}
