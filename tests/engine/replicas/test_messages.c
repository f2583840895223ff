#include <string.h>

#include "engine/replicas/messages.h"
#include "tests/support/check.h"

#define CHECK_COPY(copy, original)                                                                 \
    CHECK((copy) != (original) && memcmp(copy, original, sizeof(original)) == 0)

/* Odd lengths need padding. */
static void test_a_copy_owns_all_that_its_request_borrows_and_keeps_its_sequence(void)
{
    int32_t prompt[] = {1, 2, 3}, stop_ids[] = {4}, allowed[] = {5, 6, 7, 8, 9};
    struct logit_bias biases[] = {{10, 0.5F}, {11, -2}};
    struct token_ban bans[] = {{12, 13}};
    struct request full = {.prompt = prompt,
                           .n_prompt = 3,
                           .stop_ids = &(struct id_list){stop_ids, 1},
                           .sampling = {.seed = 14,
                                        .biases = biases,
                                        .n_biases = 2,
                                        .bans = bans,
                                        .n_bans = 1,
                                        .allowed = allowed,
                                        .n_allowed = 5}};
    struct buffer message = {0};
    message_put_request(&message, &full);
    message_put_request(&message, &(struct request){.prompt = prompt + 2, .n_prompt = 1});

    struct request_copy copy = {0};
    const struct request *r = &copy.request;
    struct reader reader = reader_of(&message);
    message_take_request(&copy, &reader);
    memset(message.data, 0, (size_t)(reader.next - message.data));
    CHECK(r->sampling.seed == 14 && r->stop_ids->n == 1);
    CHECK_COPY(r->prompt, prompt);
    CHECK_COPY(r->stop_ids->ids, stop_ids);
    const struct logit_bias *last = &r->sampling.biases[1];
    CHECK(last != &biases[1] && last->id == 11 && last->bias == -2);
    CHECK_COPY(r->sampling.bans, bans);
    CHECK_COPY(r->sampling.allowed, allowed);

    copy.request.sequence.n_reused = 16;
    message_take_request(&copy, &reader);
    CHECK(r->n_prompt == 1 && r->prompt[0] == 3 && !r->stop_ids && !r->sampling.allowed);
    CHECK(r->sequence.n_reused == 16 && reader.next == reader.end);
    request_copy_close(&copy);
    buffer_close(&message);
}

TEST_MAIN(TEST(test_a_copy_owns_all_that_its_request_borrows_and_keeps_its_sequence))
