/* The sampler's passes over a run of logits. Their sums are of integers, so the compiler may
 * vectorise them as it likes. */
#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "kernels/cpu/each_isa/kernels.h"
#include "kernels/sample_notes.h"

enum { FLAG_RUN = 64 };

/* A bit for each flag, which is 0 or -1. No compiler finds these instructions by itself. */
static inline uint64_t bits_of(const int32_t flags[FLAG_RUN])
{
    uint64_t bits = 0;
#if defined(__AVX512F__)
    for (int32_t i = 0; i < FLAG_RUN; i += 16)
        bits |= (uint64_t)_mm512_movepi32_mask(_mm512_loadu_si512(&flags[i])) << i;
#elif defined(__AVX2__)
    for (int32_t i = 0; i < FLAG_RUN; i += 8)
        bits |= (uint64_t)_mm256_movemask_ps(_mm256_loadu_ps((const float *)&flags[i])) << i;
#else
    for (int32_t i = 0; i < FLAG_RUN; i++)
        bits |= (uint64_t)(flags[i] & 1) << i;
#endif
    return bits;
}

/* Appends first + i for each flag i that is set. It may write up to FLAG_RUN entries. */
static inline int32_t *list_flags(int32_t *out, const int32_t flags[FLAG_RUN], int32_t first)
{
    uint64_t bits = bits_of(flags);
#ifdef __AVX512F__
    const __m512i lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    for (int32_t i = 0; bits && i < FLAG_RUN; i += 16) {
        __m512i all = _mm512_add_epi32(lanes, _mm512_set1_epi32(first + i));
        _mm512_storeu_si512(out, _mm512_mask_compress_epi32(all, (__mmask16)(bits >> i), all));
        out += __builtin_popcount((uint16_t)(bits >> i));
    }
#else
    for (; bits; bits &= bits - 1)
        *out++ = first + __builtin_ctzll(bits);
#endif
    return out;
}

static int32_t *list_at_least(int32_t *out, const float *x, struct range run, float least)
{
    for (; range_size(run) >= FLAG_RUN; run.begin += FLAG_RUN) {
        int32_t flags[FLAG_RUN];
        for (int32_t i = 0; i < FLAG_RUN; i++)
            flags[i] = -(x[run.begin + i] >= least);
        out = list_flags(out, flags, run.begin);
    }
    for (int32_t i = run.begin; i < run.end; i++)
        if (x[i] >= least)
            *out++ = i;
    return out;
}

static float just_above(float logit)
{
    return logit_of_key(logit_key(logit) + 1);
}

int32_t FOR_ISA(list_passing)(int32_t *out, const float *x, int32_t n, struct bar bar)
{
    int32_t *end = list_at_least(out, x, (struct range){0, bar.n_early}, bar.logit);
    end = list_at_least(end, x, (struct range){bar.n_early, n}, just_above(bar.logit));
    return (int32_t)(end - out);
}

int32_t FOR_ISA(list_lucky)(int32_t *out, const struct token_run *run, uint64_t stream,
                            uint32_t most)
{
    struct token_run t = *run;
    int32_t *end = out, first = 0;
    for (; first + FLAG_RUN <= t.n; first += FLAG_RUN) {
        int32_t flags[FLAG_RUN];
        for (int32_t i = 0; i < FLAG_RUN; i++)
            flags[i] = -(noise_high(stream, token_run_id(&t, first + i)) <= most);
        end = list_flags(end, flags, first);
    }
    for (int32_t i = first; i < t.n; i++)
        if (noise_high(stream, token_run_id(&t, i)) <= most)
            *end++ = i;
    return (int32_t)(end - out);
}

/* Deals the logits into at least 2k groups, and finds the k-th largest of the groups' maxima, a bit
 * at a time. */
float FOR_ISA(bound_kth)(float *restrict maxima, const float *restrict x, int32_t n, int32_t k)
{
    int32_t n_groups = (int32_t)min_i64(round_up(2 * (int64_t)k, 512), n);
    memcpy(maxima, x, (size_t)n_groups * sizeof *x);
    for (int32_t first = n_groups; first < n; first += n_groups)
        for (int32_t i = 0, end = min_i32(n_groups, n - first); i < end; i++)
            maxima[i] = x[first + i] > maxima[i] ? x[first + i] : maxima[i];
    uint32_t key = 0;
    for (uint32_t bit = 1U << 31; bit; bit >>= 1) {
        float least = logit_of_key(key | bit);
        int32_t count = 0;
        for (int32_t i = 0; i < n_groups; i++)
            count += maxima[i] >= least;
        key |= count >= k ? bit : 0;
    }
    return key > logit_key(BANNED_LOGIT) ? logit_of_key(key) : BANNED_LOGIT;
}

/* Most keys of a run are out of range or share a bin, and neither kind is counted one by one. */
void FOR_ISA(count_keys)(int32_t *counts, const float *x, int32_t n, uint32_t prefix, int32_t shift)
{
    uint32_t first_bin = prefix * KEY_BINS;
    for (; n >= FLAG_RUN; n -= FLAG_RUN, x += FLAG_RUN) {
        uint32_t bins[FLAG_RUN], usual = (logit_key(x[0]) >> shift) - first_bin;
        int32_t is_usual[FLAG_RUN], is_other[FLAG_RUN];
        for (int32_t i = 0; i < FLAG_RUN; i++) {
            bins[i] = (logit_key(x[i]) >> shift) - first_bin;
            is_usual[i] = -(bins[i] == usual);
            is_other[i] = -(bins[i] < KEY_BINS) & ~is_usual[i];
        }
        if (usual < KEY_BINS)
            counts[usual] += __builtin_popcountll(bits_of(is_usual));
        for (uint64_t bits = bits_of(is_other); bits; bits &= bits - 1)
            counts[bins[__builtin_ctzll(bits)]]++;
    }
    for (int32_t i = 0; i < n; i++) {
        uint32_t bin = (logit_key(x[i]) >> shift) - first_bin;
        if (bin < KEY_BINS)
            counts[bin]++;
    }
}

struct masses {
    alignas(LINE_BYTES) int32_t high[MASS_RUN], low[MASS_RUN];
    float weights[MASS_RUN];
};

static uint64_t mass_at_least(const struct masses *m, const float *x, struct range run, float least)
{
    struct split_mass sum = {0};
    for (int32_t i = run.begin; i < run.end; i++) {
        sum.high += m->high[i] & -(x[i] >= least);
        sum.low += m->low[i] & -(x[i] >= least);
    }
    return mass_joined(sum);
}

/* The same, while it works out the masses. Two short chains of arithmetic overlap better than one.
 */
static uint64_t weigh_at_least(struct masses *restrict m, const float *x, struct range run,
                               float least, struct weighing w)
{
    struct split_mass sum = {0};
    for (int32_t i = run.begin; i < run.end; i++)
        m->weights[i] = sample_weight(x[i], w.max, w.sharpness);
    for (int32_t i = run.begin; i < run.end; i++) {
        struct split_mass mass = mass_of_weight(m->weights[i]);
        sum.high += m->high[i] = mass.high & -(x[i] >= least);
        sum.low += m->low[i] = mass.low & -(x[i] >= least);
    }
    return mass_joined(sum);
}

void FOR_ISA(weigh)(uint64_t *sums, const float *x, int32_t n, const struct weighing *w)
{
    memset(sums, 0, (size_t)w->n_bars * sizeof *sums);
    for (int32_t first = 0; first < n; first += MASS_RUN, x += MASS_RUN) {
        struct masses m;
        int32_t end = min_i32(n - first, MASS_RUN);
        uint64_t sum = 1;
        for (int32_t b = w->n_bars - 1; b >= 0 && sum > 0; b--) {
            struct range early = {0, min_i32(max_i32(w->bars[b].n_early - first, 0), end)};
            struct range late = {early.end, end};
            float least = w->bars[b].logit, above = just_above(least);
            sum = b == w->n_bars - 1
                      ? weigh_at_least(&m, x, early, least, *w) +
                            weigh_at_least(&m, x, late, above, *w)
                      : mass_at_least(&m, x, early, least) + mass_at_least(&m, x, late, above);
            sums[b] += sum;
        }
    }
}

void FOR_ISA(mask)(float *restrict x, const uint32_t *restrict words, struct range ids)
{
    for (int32_t id = ids.begin; id < ids.end;) {
        uint32_t word = words[id / 32] >> id % 32;
        int32_t n = min_i32(32 - id % 32, ids.end - id);
        for (int32_t i = 0; i < n; i++)
            x[i] = f32_from_bits(pick_bits(word >> i & 1, f32_bits(x[i]), f32_bits(BANNED_LOGIT)));
        x += n;
        id += n;
    }
}
