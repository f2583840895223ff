/* A warp's arithmetic on a tile of a dense cache. Every dense kernel is made of these steps, in the
 * same order, so that they agree in every bit. */
#ifndef TRELLIS_KERNELS_CUDA_ATTEND_TILE_CUH
#define TRELLIS_KERNELS_CUDA_ATTEND_TILE_CUH

#include "kernels/cuda/attend_fp8.cuh"

template <dtype TYPE> struct tile_math {
    static constexpr bool IS_FP8 = TYPE == DTYPE_FP8;
    static constexpr dtype OPERAND = IS_FP8 ? DTYPE_F16 : TYPE;
    static constexpr int32_t STRIP_DIMS = IS_FP8 ? 2 * MMA_DIMS : MMA_DIMS;
    static constexpr int32_t STRIP_RUNS = STRIP_DIMS / 8;

    /* Adds one strip's products to the scores. query(i) is the lane's operand for channels 16i on,
     * and `at` is the row that it names in an ldmatrix of the first page's strip. */
    template <typename Query>
    DEVICE void score_strip(float (&scores)[TILE_RUNS][4], Query query, int32_t strip, int32_t at,
                            int32_t page_bytes)
    {
        uint4 q = query(IS_FP8 ? 2 * strip : strip), next_q = IS_FP8 ? query(2 * strip + 1) : q;
        auto multiply = [&](float(&run)[4], uint32_t low, uint32_t high) {
            if constexpr (IS_FP8) {
                uint2 first = widen_marked_codes(low, strip == 0), second = widen_codes(high);
                mma<OPERAND>(run, q, first.x, first.y);
                mma<OPERAND>(run, next_q, second.x, second.y);
            } else {
                mma<OPERAND>(run, q, low, high);
            }
        };
        UNROLL
        for (int32_t page = 0; page < TILE_PAGES; page++) {
            uint4 k = load_matrices_transposed(at + page * page_bytes);
            multiply(scores[2 * page], k.x, k.y);
            multiply(scores[2 * page + 1], k.z, k.w);
        }
    }

    /* Collective over a warp. Masks the scores of the tile at first_key, and takes them through the
     * softmax. */
    template <int N_ROWS>
    DEVICE tile_weights weigh(softmax (&states)[N_ROWS], weight_range (&ranges)[N_ROWS],
                              float (&scores)[TILE_RUNS][4], const float (&factors)[N_ROWS],
                              const tile_powers &powers, const range (&visible)[N_ROWS],
                              int32_t first_key)
    {
        if constexpr (IS_FP8)
            powers.multiply<N_ROWS>(scores, false);
        mask_scores<IS_FP8>(scores, visible, first_key);
        tile_weights p;
        UNROLL
        for (int32_t r = 0; r < N_ROWS; r++) {
            p.shrink[r] = IS_FP8 ? soften_by_power(states[r], scores, r, factors[r])
                                 : soften(states[r], scores, r, factors[r]);
            UNROLL
            for (int32_t i = 0; i < 2 * TILE_RUNS; i++)
                states[r].total += scores[i / 2][2 * r + i % 2];
        }
        if constexpr (IS_FP8) {
            powers.multiply<N_ROWS>(scores, true);
            UNROLL
            for (int32_t r = 0; r < N_ROWS; r++)
                p.shrink[r] = ranges[r].fit(scores, r, p.shrink[r]);
        }
        UNROLL
        for (int32_t page = 0; page < TILE_PAGES; page++) {
            p.pages[page] = narrow_page<OPERAND>(scores[2 * page], scores[2 * page + 1]);
            /* Any bits do for the empty rows, and these are in registers already. */
            if constexpr (N_ROWS == 1) {
                p.pages[page].y = __float_as_uint(scores[2 * page][0]);
                p.pages[page].w = __float_as_uint(scores[2 * page + 1][0]);
            }
        }
        return p;
    }

    /* sums = sums * shrink + p * values, over the first n_strips. */
    template <int N_ROWS, int N_RUNS>
    DEVICE void mix(float (&sums)[N_RUNS][4], const tile_weights &p, int32_t n_strips, int32_t at,
                    int32_t page_bytes)
    {
        UNROLL
        for (int32_t first = 0; first < N_RUNS; first += STRIP_RUNS) {
            int32_t strip = first / STRIP_RUNS;
            if (strip >= n_strips)
                break;
            UNROLL
            for (int32_t i = 0; i < STRIP_RUNS * 2 * N_ROWS; i++)
                sums[first + i % STRIP_RUNS][i / STRIP_RUNS] *= p.shrink[i / STRIP_RUNS / 2];
            UNROLL
            for (int32_t page = 0; page < TILE_PAGES; page++) {
                uint4 v = load_matrices(at + page * page_bytes + strip * STRIP_BYTES);
                const uint32_t words[] = {v.x, v.y, v.z, v.w};
                UNROLL
                for (int32_t i = 0; i < STRIP_RUNS; i++) {
                    uint2 b = IS_FP8 ? widen_codes(words[i])
                                     : uint2{words[2 * i % 4], words[(2 * i + 1) % 4]};
                    mma<OPERAND>(sums[first + i], p.pages[page], b.x, b.y);
                }
            }
        }
    }

    /* At a segment's end, takes the sums of the lane's query r out of f16's range again. */
    template <int N_RUNS>
    DEVICE void unfit(float (&sums)[N_RUNS][4], int32_t r, weight_range fitted)
    {
        UNROLL
        for (int32_t i = 0; IS_FP8 && i < 2 * N_RUNS; i++)
            sums[i / 2][2 * r + i % 2] *= fitted.unit();
    }
};

#endif
