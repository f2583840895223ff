#include <math.h>

#include "base/number.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/isa.h"
#include "tests/support/check.h"

enum { N_CODES = 256, N_WORDS = N_CODES / WORD_BYTES };

static void check_codes(const struct isa *isa, int32_t first_code)
{
    alignas(LINE_BYTES) uint8_t codes[N_CODES + LINE_BYTES] = {0};
    alignas(LINE_BYTES) uint16_t wide[N_CODES + LINE_BYTES];
    for (int32_t i = 0; i < N_CODES; i++)
        codes[i] = (uint8_t)(first_code + i);
    isa->widen((uint8_t *)wide, codes, 1, N_WORDS);
    for (int32_t i = 0; i < N_CODES; i++) {
        float value = fp8_to_f32(codes[i]);
        uint16_t got = wide[i % 4 / 2 * 2 * N_WORDS + i / 4 * 2 + i % 2];
        CHECK_MSG(isnan(value) || got == bf16_from_f32(value), "%s makes %#x of %#x", isa->name,
                  got, codes[i]);
    }
}

/* Random keys and values would seldom meet the smallest codes. */
static void test_every_fp8_number_widens_exactly_in_each_byte_of_a_word(void)
{
    struct error err;
    for (int32_t i = 0; cpu_isa_name(i); i++) {
        const struct isa *isa = NULL;
        REQUIRE_OK(isa_choose(&isa, cpu_isa_name(i), &err), &err);
        for (int32_t first_code = 0; first_code < WORD_BYTES; first_code++)
            check_codes(isa, first_code);
    }
}

TEST_MAIN(TEST(test_every_fp8_number_widens_exactly_in_each_byte_of_a_word))
