#include <math.h>

#include "base/random.h"
#include "engine/replicas/router.h"
#include "tests/support/check.h"

enum { MOST_REPLICAS = 4, LONGEST = 4096, N_SEQS = 64, STEP_TOKENS = 512 };

static struct router *open_router(int32_t n_replicas, int64_t n_seqs, int64_t n_pages)
{
    struct router_capacity capacities[MOST_REPLICAS];
    for (int32_t i = 0; i < n_replicas; i++)
        capacities[i] = (struct router_capacity){n_seqs, n_pages, STEP_TOKENS};
    return router_open(capacities, n_replicas);
}

/* The first n_shared tokens of one text, and n_own of another. Good until the next call. */
static struct router_tokens text(uint64_t shared, int32_t n_shared, uint64_t own, int32_t n_own)
{
    static int32_t ids[LONGEST];
    for (int32_t i = 0; i < n_shared + n_own; i++)
        ids[i] = (int32_t)(random_bits(i < n_shared ? shared : ~own, (uint64_t)i) % 50000);
    return (struct router_tokens){.ids = ids, .n = n_shared + n_own};
}

static struct assignment place(struct router *router, struct router_tokens prompt,
                               int32_t max_tokens)
{
    struct assignment a;
    REQUIRE(router_place(router, &a, prompt, max_tokens));
    return a;
}

/* Leaves the tokens in the cache of a replica, and no load. */
static void plant(struct router *router, int32_t replica, struct router_tokens tokens)
{
    router_finish(router, router_pin(router, replica, 1, 1), tokens);
}

static void test_a_request_follows_its_longest_prefix_within_its_scope(void)
{
    struct router *router = open_router(3, N_SEQS, 1000);
    plant(router, 1, text(1, 64, 1, 40));
    plant(router, 2, text(1, 128, 2, 40));
    struct router_tokens foreign = text(1, 128, 3, 5);
    foreign.scope.bytes[0] = 1;
    struct assignment a = place(router, foreign, 1);
    CHECK(a.replica == 0 && a.n_to_prefill == 133);
    a = place(router, text(1, 140, 4, 5), 1);
    CHECK(a.replica == 2 && a.n_to_prefill == 145 - 128);
    a = place(router, text(1, 64, 1, 32), 1); /* whose last token is computed in any case */
    CHECK(a.replica == 1 && a.n_to_prefill == 16);
    router_close(router);
}

static void test_a_prefix_is_given_up_for_a_much_idler_replica(void)
{
    for (int32_t n_ahead = 100; n_ahead <= 1000; n_ahead += 900) {
        struct router *router = open_router(2, N_SEQS, 1000);
        plant(router, 1, text(1, 160, 0, 0));
        router_pin(router, 1, n_ahead, 0);
        CHECK(place(router, text(1, 160, 1, 5), 1).replica == (n_ahead == 100));
        router_close(router);
    }
}

static void test_prefixes_are_forgotten_as_the_cache_turns_over(void)
{
    for (int64_t n_pages = 0; n_pages <= 100; n_pages += 50) {
        struct router *router = open_router(2, N_SEQS, n_pages);
        plant(router, 1, text(1, 160, 0, 0));
        plant(router, 1, text(2, 60 * 16, 0, 0));
        CHECK(place(router, text(1, 160, 1, 5), 1).replica == (n_pages == 100));
        router_close(router);
    }
}

/* Four clients are too few to make any replica much busier than another. */
static void test_a_long_prompt_that_all_share_spreads_under_a_light_load(void)
{
    struct router *router = open_router(4, N_SEQS, 1000);
    struct assignment running[4];
    int32_t n_late[4] = {0};
    for (int32_t i = 0; i < 400; i++) {
        if (i >= 4)
            router_finish(router, running[i % 4], text(0, 0, 0, 0));
        running[i % 4] = place(router, text(1, 2000, (uint64_t)i, 20), 50);
        router_note_token(router, &running[i % 4]);
        n_late[running[i % 4].replica] += i >= 300;
    }
    for (int32_t i = 0; i < 4; i++)
        CHECK_MSG(n_late[i] == 25, "replica %d took %d of the last 100", i, n_late[i]);
    router_close(router);
}

static void test_samples_stay_together_unless_they_outweigh_their_prompt(void)
{
    for (int32_t n_prompt = 40; n_prompt <= 1000; n_prompt += 960) {
        struct router *router = open_router(2, N_SEQS, 1000);
        int32_t n_moved = 0;
        for (int32_t sample = 0; sample < 8; sample++)
            n_moved += place(router, text(1, n_prompt, 0, 0), 30).replica;
        CHECK_MSG(n_moved == (n_prompt == 40 ? 4 : 0), "%d of 8 moved", n_moved);
        router_close(router);
    }
}

static void test_requests_wait_until_a_replica_has_room(void)
{
    struct router *router = open_router(2, 8, 0);
    struct assignment a[32];
    int32_t n = 0;
    while (router_place(router, &a[n], text(0, 0, 0, 2000), 9))
        n++;
    CHECK(n == 4); /* each has prompts for several steps */
    router_note_token(router, &a[1]);
    CHECK(place(router, text(0, 0, 0, 2000), 9).replica == a[1].replica);
    router_close(router);

    router = open_router(2, 8, 0);
    for (n = 0; router_place(router, &a[n], text(0, 0, 0, 5), 9);)
        n++;
    CHECK(n == 18); /* each has one more than it can run */
    router_finish(router, a[5], text(0, 0, 0, 0));
    CHECK(place(router, text(0, 0, 0, 5), 9).replica == a[5].replica);
    router_close(router);
}

static void test_no_request_queues_at_a_full_replica_while_another_has_a_place(void)
{
    struct router *router = open_router(2, 8, 1000);
    plant(router, 0, text(1, 1000, 0, 0));
    for (int32_t i = 0; i < 8; i++)
        router_pin(router, 0, 0, 10);
    struct assignment a,
        prompts[] = {router_pin(router, 1, 999, 10), router_pin(router, 1, 999, 10)};
    CHECK(!router_place(router, &a, text(2, 40, 0, 0), 100));
    router_note_token(router, &prompts[0]);
    CHECK(place(router, text(1, 40, 1, 5), 100).replica == 1);
    router_note_token(router, &prompts[1]);
    CHECK(place(router, text(1, 1000, 1, 5), 100).replica == 0); /* for that, it is worth waiting */
    router_close(router);
}

/* A replica whose step takes a fixed time, and a time for each token. */
struct model_replica {
    struct assignment seqs[2 * N_SEQS];
    int32_t n_prompt_left[2 * N_SEQS], n_output_left[2 * N_SEQS], n;
    double clock, slowness;
};

static void run_step(struct model_replica *r, struct router *router)
{
    int32_t n_tokens = 0, n_kept = 0;
    for (int32_t i = 0; i < r->n; i++) {
        int32_t n_fed = i < N_SEQS ? min_i32(r->n_prompt_left[i], STEP_TOKENS - n_tokens) : 0;
        n_tokens += n_fed;
        r->n_prompt_left[i] -= n_fed;
        if (n_fed > 0 && r->n_prompt_left[i] == 0) {
            router_note_token(router, &r->seqs[i]);
            r->n_prompt_left[i] = --r->n_output_left[i] > 0;
        }
        if (r->n_output_left[i] == 0) {
            router_finish(router, r->seqs[i], text(0, 0, 0, 0));
            continue;
        }
        r->seqs[n_kept] = r->seqs[i];
        r->n_prompt_left[n_kept] = r->n_prompt_left[i];
        r->n_output_left[n_kept++] = r->n_output_left[i];
    }
    r->n = n_kept;
    r->clock += (4 + n_tokens) * r->slowness;
}

/* The router is told nothing of the replicas' speeds, or of where the outputs will stop. */
static void test_replicas_of_unlike_speeds_end_a_batch_together(void)
{
    static struct model_replica replicas[2] = {{.slowness = 1}, {.slowness = 1.5}};
    struct router *router = open_router(2, N_SEQS, 1000);
    for (uint64_t next = 0; next < 500 || replicas[0].n + replicas[1].n > 0;) {
        struct assignment a;
        for (; next < 500 &&
               router_place(router, &a,
                            text(1, 200, next, 1 + (int32_t)(random_bits(2, next) % 600)), 1000);
             next++) {
            struct model_replica *r = &replicas[a.replica];
            r->seqs[r->n] = a;
            r->n_prompt_left[r->n] = a.n_to_prefill;
            r->n_output_left[r->n++] = 1 + (int32_t)(random_bits(3, next) % 100);
        }
        bool is_second =
            replicas[0].n == 0 || (replicas[1].n > 0 && replicas[1].clock < replicas[0].clock);
        run_step(&replicas[is_second], router);
    }
    double ratio = replicas[0].clock / replicas[1].clock;
    CHECK_MSG(fabs(ratio - 1) < 0.03, "one works %.3f times as long as the other", ratio);
    router_close(router);
}

TEST_MAIN(TEST(test_a_request_follows_its_longest_prefix_within_its_scope),
          TEST(test_a_prefix_is_given_up_for_a_much_idler_replica),
          TEST(test_prefixes_are_forgotten_as_the_cache_turns_over),
          TEST(test_a_long_prompt_that_all_share_spreads_under_a_light_load),
          TEST(test_samples_stay_together_unless_they_outweigh_their_prompt),
          TEST(test_requests_wait_until_a_replica_has_room),
          TEST(test_no_request_queues_at_a_full_replica_while_another_has_a_place),
          TEST(test_replicas_of_unlike_speeds_end_a_batch_together))
