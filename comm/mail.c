/* MPI moves a large message only while both ranks call it, which a rank in the middle of a step
 * does not. So a message goes in pieces that MPI sends at once, and a short piece ends it. */
#include "comm/mail.h"

#include <stdlib.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/range.h"
#include "comm/wait.h"

/* Open MPI's smallest eager limit, that of shared memory, is 4096 bytes with its header. */
enum { PIECE_BYTES = 3968, MOST_UNSENT_BYTES = 32 << 20 };

struct outgoing {
    int32_t world_rank;
    struct buffer bytes;
    MPI_Request *pieces;
    int64_t n_pieces, n_sent;
    TAILQ_ENTRY(outgoing) queue;
};

struct sender {
    struct buffer message; /* as much of it as has come */
    bool is_expected;
};

struct mail {
    struct comm *comm;
    TAILQ_HEAD(, outgoing) unsent;
    size_t unsent_bytes;
    struct sender *senders; /* [world rank] */
    struct buffer received; /* the last whole message */
    double looked_s;
};

struct mail *mail_open(struct comm *comm)
{
    struct mail *mail = memory_zeroed(1, sizeof *mail);
    mail->comm = comm;
    mail->senders = memory_zeroed((size_t)comm->size, sizeof *mail->senders);
    TAILQ_INIT(&mail->unsent);
    return mail;
}

static void retire_sent(struct mail *mail)
{
    for (struct outgoing *out = TAILQ_FIRST(&mail->unsent), *next; out; out = next) {
        next = TAILQ_NEXT(out, queue);
        while (out->n_sent < out->n_pieces &&
               request_is_done(mail->comm, &out->pieces[out->n_sent]))
            out->n_sent++;
        if (out->n_sent < out->n_pieces)
            return;
        TAILQ_REMOVE(&mail->unsent, out, queue);
        mail->unsent_bytes -= out->bytes.size + sizeof *out;
        buffer_close(&out->bytes);
        free(out->pieces);
        free(out);
    }
}

static void wait_until_sent(struct mail *mail, size_t allowed_bytes)
{
    struct error err;
    struct wait wait = wait_begin(mail->comm);
    for (retire_sent(mail); mail->unsent_bytes > allowed_bytes; retire_sent(mail))
        if (!wait_turn(&wait, TAILQ_FIRST(&mail->unsent)->world_rank, &err))
            comm_abort(mail->comm, &err);
    wait_end(&wait);
}

void mail_close(struct mail *mail)
{
    wait_until_sent(mail, 0);
    for (int32_t rank = 0; rank < mail->comm->size; rank++) {
        mail_expect(mail, rank, false);
        buffer_close(&mail->senders[rank].message);
    }
    buffer_close(&mail->received);
    free(mail->senders);
    free(mail);
}

void mail_send(struct mail *mail, int32_t world_rank, const struct buffer *message)
{
    struct comm *comm = mail->comm;
    int64_t size = (int64_t)message->size;
    struct outgoing *out = memory_zeroed(1, sizeof *out);
    *out = (struct outgoing){world_rank, .n_pieces = size / PIECE_BYTES + 1};
    out->pieces = memory_zeroed((size_t)out->n_pieces, sizeof(MPI_Request));
    buffer_append(&out->bytes, message->data, message->size);
    for (int64_t i = 0; i < out->n_pieces; i++)
        CALL_MPI(comm, MPI_Isend(out->bytes.data + i * PIECE_BYTES,
                                 (int)min_i64(size - i * PIECE_BYTES, PIECE_BYTES), MPI_BYTE,
                                 world_rank, TAG_MAIL, comm->mpi, &out->pieces[i]));
    TAILQ_INSERT_TAIL(&mail->unsent, out, queue);
    mail->unsent_bytes += message->size + sizeof *out;
    wait_until_sent(mail, comm->world_rank == 0 ? SIZE_MAX : MOST_UNSENT_BYTES);
}

static bool find_piece(const struct comm *comm, MPI_Status *status)
{
    int found = 0;
    for (int32_t i = 0; i <= POLLS_FOR_PROGRESS && !found; i++)
        CALL_MPI(comm, MPI_Iprobe(MPI_ANY_SOURCE, TAG_MAIL, comm->mpi, &found, status));
    return found;
}

static void count_unanswered_time(struct mail *mail)
{
    struct comm *comm = mail->comm;
    double before_s = mail->looked_s;
    mail->looked_s = clock_seconds();
    for (int32_t rank = 1; rank < comm->size; rank++)
        if (mail->senders[rank].is_expected)
            watchdog_add_unanswered(comm->watchdog, comm->places[rank].job_rank,
                                    mail->looked_s - before_s);
}

const struct buffer *mail_receive(struct mail *mail, int32_t *world_rank)
{
    struct comm *comm = mail->comm;
    buffer_close(&mail->received);
    retire_sent(mail);
    if (comm->world_rank != 0)
        stops_pass_on(comm);
    for (MPI_Status status; find_piece(comm, &status);) {
        char piece[PIECE_BYTES];
        int n = 0;
        struct error err;
        *world_rank = status.MPI_SOURCE;
        CALL_MPI(comm, MPI_Get_count(&status, MPI_BYTE, &n));
        if (!wait_to_receive(comm, piece, n, *world_rank, TAG_MAIL, &err))
            comm_abort(comm, &err);
        watchdog_clear_unanswered(comm->watchdog, comm->places[*world_rank].job_rank);
        struct buffer *message = &mail->senders[*world_rank].message;
        buffer_append(message, piece, (size_t)n);
        if (n < PIECE_BYTES) {
            mail->received = *message;
            *message = (struct buffer){0};
            return &mail->received;
        }
    }
    if (comm->world_rank == 0)
        count_unanswered_time(mail);
    return NULL;
}

const struct buffer *mail_await_rank_0(struct mail *mail)
{
    struct error err;
    struct wait wait = wait_begin(mail->comm);
    const struct buffer *message = NULL;
    for (int32_t sender; !(message = mail_receive(mail, &sender));)
        if (!wait_turn(&wait, 0, &err))
            comm_abort(mail->comm, &err);
    wait_end(&wait);
    return message;
}

void mail_expect(struct mail *mail, int32_t world_rank, bool expects)
{
    mail->senders[world_rank].is_expected = expects;
    if (!expects)
        watchdog_clear_unanswered(mail->comm->watchdog, mail->comm->places[world_rank].job_rank);
}
