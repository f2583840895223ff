/* The seam between the engine and whatever runs ops. All calls belong to the main thread, and all
 * that a back end hands out lives until it is closed. */
#ifndef TRELLIS_KERNELS_BACKEND_H
#define TRELLIS_KERNELS_BACKEND_H

#include <stddef.h>
#include <stdint.h>

#include "base/dev_ptr.h"
#include "base/error.h"
#include "comm/comm.h"
#include "comm/transport/transport.h"
#include "kernels/op.h"

/* A program as one back end runs it. */
struct executable;

/* Supplies tiles into host memory of the back end's choosing, so that the CPU loads with no copy
 * and a device can load through a small staging area. `tiles` counts from the first of a load. */
struct tile_reader {
    bool (*read)(struct tile_run out, struct range tiles, void *context, struct error *err);
    void *context;
};

/* Who a rank exchanges activations with. */
struct wiring {
    struct comm *comm;
    enum transport transport;
    int32_t group_size; /* each run of this many ranks in host order gathers together */
    int32_t from_ordered_rank, to_ordered_rank; /* its neighbours in the pipeline, or -1 */
    int64_t gather_bytes, link_bytes;           /* the largest messages of any rank */
    const struct program *programs; /* all that this rank will compile, if they gather */
    int32_t n_programs;
};

/* Tells what a back end takes beyond the calls of alloc(): at least what connecting it and then
 * compiling these programs, in this order, allocate. It reads only their shapes, so it also serves
 * where there is no device. */
struct sizer {
    int64_t (*bytes)(const struct sizer *sizer, const struct program *programs, int32_t n_programs);
    int32_t n_threads;
    const void *context;
};

/* Scratch memory that programs share until one outgrows it. Then the old memory is kept too. */
struct workspace {
    struct dev_ptr at;
    int64_t bytes;
};

/* Gives the bytes that a program with this need adds. Sizers count them, and backend_reserve()
 * allocates them. */
static inline int64_t workspace_grow(struct workspace *w, int64_t need_bytes)
{
    if (need_bytes <= w->bytes)
        return 0;
    return w->bytes = need_bytes;
}

/* A copy to the host that is asked for now and awaited later, so that more work can be submitted in
 * between. */
struct download {
    void *bytes;
    uint64_t mark; /* the back end's own */
};

struct backend;
struct ceilings;
struct barrier;
struct op_profile;

/* Collective over the job, and fails on every rank alike. */
typedef bool backend_connect(struct backend *b, const struct wiring *wiring, struct error *err);

struct backend {
    char description[160];                 /* such as "cpu (avx2, 4 threads)" */
    const char *room_remedy;               /* how a user gets more room_bytes(), or NULL */
    const char *gathers_over, *sends_over; /* the transports that connect() chose, or NULL */

    int32_t n_threads; /* that run ops on the host */
    struct sizer sizer;
    bool runs_ahead; /* submit() returns before the step has run */
    bool is_dry_run; /* see backend_dry_run() */

    /* The caller's to set between steps. While it is set, submit() times every op into it. */
    struct op_profile *profile;
    bool profile_slows_steps; /* by more than a little */

    void (*close)(struct backend *b); /* collective over the job, once connected */

    /* How much more this rank may allocate. */
    int64_t (*room_bytes)(struct backend *b);
    int64_t (*taken_bytes)(const struct backend *b);

    /* Collective. The most that this rank can read and multiply, with 0 for what is not known. */
    bool (*ceilings)(struct backend *b, struct ceilings *out, const struct barrier *ranks,
                     struct error *err);

    /* Whether linears can use weights of this format. */
    bool (*has_kernels)(const struct backend *b, struct weight_format format);

    /* The memory is zeroed, and aligned to 64 bytes. */
    bool (*alloc)(struct backend *b, struct dev_ptr *out, int64_t bytes, struct error *err);

    /* Writes and reads come after all that was submitted, and have finished when they return. */
    bool (*write)(struct backend *b, struct dev_ptr to, const void *from, size_t n,
                  struct error *err);
    bool (*read)(struct backend *b, void *to, struct dev_ptr from, size_t n, struct error *err);

    /* A download copies what all the work before its start has left, and finishing it waits for
     * that work alone. It may be of no bytes. */
    bool (*open_download)(struct backend *b, struct download *d, size_t capacity,
                          struct error *err);
    bool (*start_download)(struct backend *b, struct download *d, struct dev_ptr from, size_t n,
                           struct error *err);
    bool (*finish_download)(struct backend *b, struct download *d, struct error *err);

    /* Fills these tiles of an allocated weight. */
    bool (*load)(struct backend *b, const struct weight *w, struct range tiles,
                 struct tile_reader reader, struct error *err);

    /* Comes before compile(), in a job of several ranks. Whoever opens the back end sets it, so
     * that a program with one rank need not link MPI. */
    backend_connect *connect;

    /* Borrows the program. */
    bool (*compile)(struct backend *b, struct executable **out, const struct program *program,
                    struct error *err);

    /* Starts a step, after those before it; the block may be reused on return. Collective over the
     * ranks that the ops name. An error names the op, and the job cannot go on after one. */
    bool (*submit)(struct backend *b, struct executable *executable, const struct step *step,
                   struct error *err);
    bool (*wait)(struct backend *b, struct error *err);

    /* Runs pieces 0 to n - 1 of the host's own work on the threads that run ops, which would spin
     * meanwhile. NULL in a back end that has none. */
    void (*lend_threads)(struct backend *b, int32_t n, void (*piece)(int32_t index, void *context),
                         void *context);
};

/* A back end with no memory, for finding a model's shapes and size. Its alloc() only counts, and
 * its write() does nothing. It has no other call, and loaders read no file for it. */
struct dry_run_backend {
    struct backend backend; /* first, so that the two pointers convert */
    int64_t bytes;
};

struct dry_run_backend backend_dry_run(void);

/* Allocates a weight's tiles, for load() to fill. It is an error if `type` is no weight format, or
 * if the back end has no kernels for it. */
MUST_CHECK bool backend_alloc_weight(struct backend *b, struct weight *w,
                                     struct weight_format format, int32_t n_tiles,
                                     int32_t n_columns, struct error *err);

/* A tensor's rows are aligned to 64 bytes and have room for whole tiles. */
MUST_CHECK bool backend_alloc_tensor(struct backend *b, struct tensor *t, int32_t n_rows,
                                     int32_t n_columns, struct error *err);
int64_t backend_tensor_bytes(int32_t n_rows, int32_t n_columns);

/* Allocates a routing for steps of up to n_tokens. */
MUST_CHECK bool backend_alloc_routing(struct backend *b, struct routing *routing, int32_t n_experts,
                                      int32_t n_chosen, int32_t n_tokens, struct error *err);

/* Makes the workspace hold at least `bytes`. A failure leaves it as it was. */
MUST_CHECK bool backend_reserve(struct backend *b, struct workspace *w, int64_t bytes,
                                struct error *err);

/* Allocates a copy of host memory. */
MUST_CHECK bool backend_upload(struct backend *b, struct dev_ptr *out, const void *bytes, size_t n,
                               struct error *err);

#endif
