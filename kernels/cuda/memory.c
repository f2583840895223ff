/* Device memory, and copies to and from it. They pass through two pinned buffers, so that the host
 * fills one while the other is on its way. */
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "kernels/cuda/state.h"

enum { STAGING_BYTES = 8 << 20 };

/* When others hold so much that the job's share is not free, this part of the GPU's memory is still
 * left for what the driver and NCCL allocate later. */
enum { HEADROOM_DIVISOR = 32 };

struct allocation {
    struct allocation *next;
    CUdeviceptr device;
    void *host;
};

static void remember(struct cuda *cuda, CUdeviceptr device, void *host)
{
    struct allocation *a = memory_zeroed(1, sizeof *a);
    *a = (struct allocation){cuda->allocations, device, host};
    cuda->allocations = a;
}

bool cuda_pin(struct cuda *cuda, char **out, size_t bytes, struct error *err)
{
    void *host = NULL;
    if (!CUDA_CALL(err, cuMemHostAlloc, &host, bytes, 0))
        return error_prefix(err, "cannot pin %s of host memory", size_text((int64_t)bytes).text);
    remember(cuda, 0, host);
    *out = host;
    return true;
}

static int64_t cuda_room_bytes(struct backend *b)
{
    const struct cuda *cuda = (struct cuda *)b;
    return max_i64(cuda->room_bytes - cuda->taken_bytes, 0);
}

static int64_t cuda_taken_bytes(const struct backend *b)
{
    return ((const struct cuda *)b)->taken_bytes;
}

static bool cuda_has_kernels(const struct backend *b, struct weight_format format)
{
    (void)b;
    return weight_format_fault(format) == NULL;
}

static bool cuda_alloc(struct backend *b, struct dev_ptr *out, int64_t bytes, struct error *err)
{
    struct cuda *cuda = (struct cuda *)b;
    *out = (struct dev_ptr){0};
    if (bytes == 0) /* which the driver refuses */
        return true;
    CUdeviceptr device = 0;
    CUresult result = cuda_driver.cuMemAlloc(&device, (size_t)bytes);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        return error_no_room(err,
                             "GPU %d is out of memory: it cannot give %s more; see what else holds "
                             "it (nvidia-smi), lower --gpu-memory-utilization or use more GPUs",
                             cuda->gpu.ordinal, size_text(bytes).text);
    if (!cuda_succeeded(result, "cuMemAlloc", err))
        return false;
    remember(cuda, device, NULL);
    cuda->taken_bytes += bytes;
    out->addr = device;
    return queue_zero(&cuda->queue, *out, (size_t)bytes, err);
}

static bool take_staging(struct pinned **out, struct cuda *cuda, struct error *err)
{
    *out = &cuda->staging[cuda->next_staging];
    cuda->next_staging ^= 1;
    return queue_await(&cuda->queue, (*out)->busy_until, err);
}

static bool cuda_write(struct backend *b, struct dev_ptr to, const void *from, size_t n,
                       struct error *err)
{
    struct cuda *cuda = (struct cuda *)b;
    for (size_t at = 0; at < n; at += STAGING_BYTES) {
        size_t n_now = (size_t)min_i64((int64_t)(n - at), STAGING_BYTES);
        struct pinned *staging = NULL;
        if (!take_staging(&staging, cuda, err))
            return false;
        memcpy(staging->bytes, (const char *)from + at, n_now);
        if (!queue_upload(&cuda->queue, dev_ptr_at(to, (int64_t)at), staging->bytes, n_now, err) ||
            !queue_mark(&cuda->queue, &staging->busy_until, err))
            return false;
    }
    return queue_finish(&cuda->queue, err);
}

/* The stream's order already keeps a download behind an upload from the same buffer. */
static bool cuda_read(struct backend *b, void *to, struct dev_ptr from, size_t n, struct error *err)
{
    struct cuda *cuda = (struct cuda *)b;
    char *staging = cuda->staging[0].bytes;
    for (size_t at = 0; at < n; at += STAGING_BYTES) {
        size_t n_now = (size_t)min_i64((int64_t)(n - at), STAGING_BYTES);
        if (!queue_download(&cuda->queue, staging, dev_ptr_at(from, (int64_t)at), n_now, err) ||
            !queue_finish(&cuda->queue, err))
            return false;
        memcpy((char *)to + at, staging, n_now);
    }
    return true;
}

static bool cuda_open_download(struct backend *b, struct download *d, size_t capacity,
                               struct error *err)
{
    char *bytes = NULL;
    bool ok = capacity == 0 || cuda_pin((struct cuda *)b, &bytes, capacity, err);
    *d = (struct download){bytes};
    return ok;
}

static bool cuda_start_download(struct backend *b, struct download *d, struct dev_ptr from,
                                size_t n, struct error *err)
{
    struct queue *q = &((struct cuda *)b)->queue;
    return (n == 0 || queue_download(q, d->bytes, from, n, err)) && queue_mark(q, &d->mark, err);
}

static bool cuda_finish_download(struct backend *b, struct download *d, struct error *err)
{
    return queue_await(&((struct cuda *)b)->queue, d->mark, err);
}

/* `first` is the weight's tile at which the reader's count starts. */
static bool load_piece(struct cuda *cuda, const struct weight *w, struct range tiles, int32_t first,
                       struct tile_reader reader, struct error *err)
{
    struct queue *q = &cuda->queue;
    size_t data_bytes = (size_t)(range_size(tiles) * tile_data_bytes(w->format, w->n_columns));
    size_t scale_bytes = (size_t)(range_size(tiles) * tile_scale_bytes(w->format, w->n_columns));
    struct pinned *staging = NULL;
    if (!take_staging(&staging, cuda, err))
        return false;
    char *data = staging->bytes, *scales = data + data_bytes;
    struct launch reorder = launch_reorder(w, tiles);
    return reader.read((struct tile_run){data, scales, w->format, w->n_columns},
                       (struct range){tiles.begin - first, tiles.end - first}, reader.context,
                       err) &&
           queue_upload(q, weight_tile(w, tiles.begin), data, data_bytes, err) &&
           (scale_bytes == 0 ||
            queue_upload(q, weight_tile_scales(w, tiles.begin), scales, scale_bytes, err)) &&
           queue_mark(q, &staging->busy_until, err) && queue_launch(q, &reorder, err);
}

static bool cuda_load(struct backend *b, const struct weight *w, struct range tiles,
                      struct tile_reader reader, struct error *err)
{
    int32_t n_at_once = (int32_t)(STAGING_BYTES / tile_bytes(w->format, w->n_columns));
    if (n_at_once == 0)
        return error_input(err, "a matrix of %d columns is too wide for the CUDA back end",
                           w->n_columns);
    for (int32_t at = tiles.begin; at < tiles.end; at += n_at_once) {
        struct range piece = {at, min_i32(at + n_at_once, tiles.end)};
        if (!load_piece((struct cuda *)b, w, piece, tiles.begin, reader, err))
            return false;
    }
    return true;
}

bool cuda_memory_open(struct cuda *cuda, const struct cuda_options *options, struct error *err)
{
    struct backend *b = &cuda->backend;
    b->room_bytes = cuda_room_bytes;
    b->taken_bytes = cuda_taken_bytes;
    b->has_kernels = cuda_has_kernels;
    b->alloc = cuda_alloc;
    b->write = cuda_write;
    b->read = cuda_read;
    b->open_download = cuda_open_download;
    b->start_download = cuda_start_download;
    b->finish_download = cuda_finish_download;
    b->load = cuda_load;
    size_t free_bytes = 0, total_bytes = 0;
    if (!CUDA_CALL(err, cuMemGetInfo, &free_bytes, &total_bytes))
        return false;
    double share = options->memory_share > 0 ? options->memory_share : 1;
    int64_t allowed = (int64_t)(share * (double)total_bytes);
    int64_t available = (int64_t)free_bytes - (int64_t)total_bytes / HEADROOM_DIVISOR;
    cuda->room_bytes = min_i64(allowed, available) / (options->n_other_ranks + 1);
    b->room_remedy = allowed < available
                         ? "raise --gpu-memory-utilization"
                         : "stop what else holds the GPU, which leaves less free than "
                           "--gpu-memory-utilization allows";
    return cuda_pin(cuda, &cuda->staging[0].bytes, STAGING_BYTES, err) &&
           cuda_pin(cuda, &cuda->staging[1].bytes, STAGING_BYTES, err);
}

/* The list has the newest first. This stops at the pinned memory `kept`, if that is not NULL. */
static void free_down_to(struct cuda *cuda, const void *kept)
{
    while (cuda->allocations && !(kept && cuda->allocations->host == kept)) {
        struct allocation *a = cuda->allocations;
        cuda->allocations = a->next;
        if (a->host)
            cuda_driver.cuMemFreeHost(a->host);
        else
            cuda_driver.cuMemFree(a->device);
        free(a);
    }
}

void cuda_memory_clear(struct cuda *cuda)
{
    free_down_to(cuda, cuda->staging[1].bytes);
    cuda->scratch = cuda->box = (struct workspace){0};
    cuda->taken_bytes = 0;
}

void cuda_memory_close(struct cuda *cuda)
{
    free_down_to(cuda, NULL);
}
