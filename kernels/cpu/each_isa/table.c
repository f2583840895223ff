/* One instruction set's struct isa, with the members that are plain elementwise loops: they have no
 * sum to reorder, so the compiler may vectorise them as it likes. */
#include <string.h>

#include "kernels/activation.h"
#include "kernels/cpu/each_isa/kernels.h"
#include "kernels/route_math.h"

/* The search goes by runs, so that only the winning one is searched for the index. */
static int32_t argmax(const float *x, int32_t n)
{
    enum { RUN = 512 };
    int32_t best = INT32_MIN, at = 0;
    for (int32_t first = 0; first < n; first += RUN) {
        int32_t largest = INT32_MIN, end = min_i32(first + RUN, n);
        for (int32_t i = first; i < end; i++)
            largest = max_i32(largest, argmax_key(x[i]));
        if (largest > best) {
            best = largest;
            at = first;
        }
    }
    while (argmax_key(x[at]) != best)
        at++;
    return best >= ARGMAX_NOT_FINITE ? -1 : at;
}

static void score_experts(int32_t *restrict keys, const struct route *op, const float *logits,
                          const float *bias)
{
    int32_t n = op->routing.n_experts;
    float scores[EXPERT_LIMIT];
    for (int32_t e = 0; e < n; e++)
        scores[e] = route_logit(op, logits, e);
    if (op->scoring == ROUTE_SIGMOID)
        for (int32_t e = 0; e < n; e++)
            scores[e] = route_sigmoid(scores[e]);
    for (int32_t e = 0; e < n; e++)
        keys[e] = argmax_key(bias ? scores[e] + bias[e] : scores[e]);
}

static void cap(float *x, float limit, int32_t n)
{
    for (int32_t i = 0; i < n; i++)
        x[i] = soft_cap(x[i], limit);
}

static void add_weighted(float *out, const float *const *rows, const float *weights, int32_t n_rows,
                         int32_t n)
{
    enum { RUN = 128 };
    for (int32_t first = 0; first < n; first += RUN) {
        float sums[RUN] = {0};
        int32_t n_sums = min_i32(n - first, RUN);
        for (int32_t r = 0; r < n_rows; r++)
            for (int32_t i = 0; i < n_sums; i++)
                sums[i] = fmaf(weights[r], rows[r][first + i], sums[i]);
        for (int32_t i = 0; i < n_sums; i++)
            out[first + i] += sums[i];
    }
}

static uint32_t peak_bits(const float *x, int32_t n)
{
    int32_t largest = 0;
    for (int32_t i = 0; i < n; i++)
        largest = max_i32(largest, (int32_t)f32_size_bits(x[i]));
    return (uint32_t)largest;
}

static void operands(void *restrict out, enum dtype type, const float *restrict x, int32_t n)
{
    if (takes_f32_operands(type))
        memcpy(out, x, (size_t)n * sizeof *x);
    else if (BF16_OPERAND_BYTES == sizeof(uint16_t))
        for (int32_t i = 0; i < n; i++)
            ((uint16_t *)out)[i] = bf16_from_f32(x[i]);
    else
        for (int32_t i = 0; i < n; i++)
            ((float *)out)[i] = bf16_to_f32(bf16_from_f32(x[i]));
}

static void rotate(float *restrict low, float *restrict high, const float *restrict cos_sin,
                   int32_t n_pairs)
{
    const float *cos = cos_sin, *sin = cos_sin + n_pairs;
    for (int32_t i = 0; i < n_pairs; i++) {
        float a = low[i], b = high[i];
        low[i] = a * cos[i] - b * sin[i];
        high[i] = b * cos[i] + a * sin[i];
    }
}

static void decode(float *restrict out, enum dtype type, const uint16_t *restrict codes, int32_t n)
{
    for (int32_t i = 0; i < n; i++)
        out[i] = type == DTYPE_BF16 ? bf16_to_f32(codes[i]) : f16_to_f32(codes[i]);
}

static void encode(void *restrict out, enum dtype type, const float *restrict x, float scale,
                   int32_t n)
{
    if (type == DTYPE_FP8)
        for (int32_t i = 0; i < n; i++)
            ((uint8_t *)out)[i] = fp8_from_f32(x[i] / scale);
    else if (type == DTYPE_BF16)
        for (int32_t i = 0; i < n; i++)
            ((uint16_t *)out)[i] = bf16_from_f32(x[i]);
    else
        for (int32_t i = 0; i < n; i++)
            ((uint16_t *)out)[i] = f16_from_f32(x[i]);
}

/* The weights of all the sums come first, so that they share vectors. */
static void merge(struct attention_sum *sums, struct attention_sum *nexts, int32_t n_sums,
                  float factor, int32_t n)
{
    _Static_assert(2 * BLOCK_ROWS <= TILE_ROWS, "two weights a sum fill one vector");
    float drops[TILE_ROWS] = {0}, shares[TILE_ROWS];
    for (int32_t r = 0; r < n_sums; r++) {
        struct attention_sum *sum = attention_sum_at(sums, r, n);
        float before = sum->max, next = attention_sum_at(nexts, r, n)->max;
        sum->max = next > before ? next : before;
        drops[2 * r] = before - sum->max;
        drops[2 * r + 1] = next - sum->max;
    }
    ACROSS_LANES (i)
        shares[i] = softmax_weight(drops[i], 0, factor);
    for (int32_t r = 0; r < n_sums; r++) {
        struct attention_sum *restrict sum = attention_sum_at(sums, r, n);
        const struct attention_sum *restrict next = attention_sum_at(nexts, r, n);
        float old_share = shares[2 * r], new_share = shares[2 * r + 1];
        for (int32_t first = 0; first < n; first += TILE_ROWS)
            ACROSS_LANES (i)
                sum->values[first + i] =
                    fmaf(next->values[first + i], new_share, sum->values[first + i] * old_share);
        sum->total = fmaf(next->total, new_share, sum->total * old_share);
    }
}

static void finish(float *restrict out, const struct attention_sum *restrict sum, float scale,
                   int32_t n)
{
    float share = scale / sum->total;
    for (int32_t i = 0; i < n; i++)
        out[i] = sum->values[i] * share;
}

const struct isa FOR_ISA(isa) = {
    .name = ISA_NAME,
    .bf16_operand_bytes = BF16_OPERAND_BYTES,
    .sum = FOR_ISA(sum),
    .sum_squares = FOR_ISA(sum_squares),
    .rescale = FOR_ISA(rescale),
    .apply_gain = FOR_ISA(apply_gain),
    .project = FOR_ISA(project),
    .quantize = FOR_ISA(quantize),
    .panel = FOR_ISA(panel),
    .attend = FOR_ISA(attend),
    .score = FOR_ISA(score),
    .place_keys = FOR_ISA(place_keys),
    .unpack_keys = FOR_ISA(unpack_keys),
    .unpack_values = FOR_ISA(unpack_values),
    .widen = FOR_ISA(widen),
    .score_experts = score_experts,
    .cap = cap,
    .add_weighted = add_weighted,
    .argmax = argmax,
    .list_passing = FOR_ISA(list_passing),
    .list_lucky = FOR_ISA(list_lucky),
    .bound_kth = FOR_ISA(bound_kth),
    .count_keys = FOR_ISA(count_keys),
    .weigh = FOR_ISA(weigh),
    .mask = FOR_ISA(mask),
    .peak_bits = peak_bits,
    .operands = operands,
    .rotate = rotate,
    .decode = decode,
    .encode = encode,
    .merge = merge,
    .finish = finish,
    .read_streams = FOR_ISA(read_streams),
    .multiply_idly = FOR_ISA(multiply_idly),
};
