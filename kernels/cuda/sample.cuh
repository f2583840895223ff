/* OP_SAMPLE, whose phases kernels/sample_notes.h defines. A block takes a row through all of the
 * op's phases, with the row's state in shared memory. Lists are filled in any order, which cannot
 * matter, because all that is taken from them is a maximum or a sum of integers. */
#ifndef TRELLIS_KERNELS_CUDA_SAMPLE_CUH
#define TRELLIS_KERNELS_CUDA_SAMPLE_CUH

#include "kernels/cuda/sample_select.cuh"

/* The block's row, as its member sees it. A row of `shortlists` has the length of top-k's shortlist
 * in its first line, then room for the ids of that list, and then for those of a passing one. */
struct sampled_row {
    const sample &op;
    const int32_t *words;

    __device__ const sample_row *settings() const
    {
        return reinterpret_cast<const sample_row *>(words) + blockIdx.x;
    }
    __device__ float *by_id(tensor t) const
    {
        return tensor_row(t, blockIdx.x) - op.columns.begin;
    }
    __device__ token_set share(tensor t) const
    {
        return {by_id(t), nullptr, op.columns.begin, range_size(op.columns)};
    }
    __device__ sample_note *notes() const
    {
        return reinterpret_cast<sample_note *>(tensor_row(op.notes, blockIdx.x));
    }
    __device__ int32_t *n_shortlisted() const /* -1 stands for the whole share */
    {
        return reinterpret_cast<int32_t *>(tensor_row(op.shortlists, blockIdx.x));
    }
    __device__ list_space shortlist() const
    {
        return {n_shortlisted() + TILE_ROWS, sample_shortlist_room(&op)};
    }
    __device__ list_space scratch() const
    {
        return {shortlist().ids + shortlist().room, shortlist().room};
    }
    __device__ token_set drawable() const
    {
        int32_t n = *n_shortlisted();
        return n < 0 ? share(op.logits) : token_set{by_id(op.logits), shortlist().ids, 0, n};
    }
};

template <typename T> DEVICE void copy_words(T *to, const T *from)
{
    for (int32_t i = threadIdx.x; i < sizeof(T) / sizeof(int32_t); i += blockDim.x)
        reinterpret_cast<int32_t *>(to)[i] = reinterpret_cast<const int32_t *>(from)[i];
}

/* Applies an edit with the pending tokens of its id, and marks those as counted. */
DEVICE void apply_edit(const sampled_row &r, token_edit edit, int32_t n_pending)
{
    sample_block &b = block_notes();
    if (!range_has(r.op.columns, edit.id))
        return;
    for (int32_t i = 0; i < n_pending; i++)
        if (b.pending[i] == edit.id) {
            edit_count_pending(&edit);
            b.is_counted[i] = true;
        }
    float *logit = &r.by_id(r.op.logits)[edit.id];
    *logit = edit_logit(*logit, edit, r.settings());
}

DEVICE void apply_edits(const sampled_row &r)
{
    static_assert(MAX_PENDING <= WARP, "a lane takes each pending token");
    sample_block &b = block_notes();
    const sample_row s = *r.settings();
    int32_t self = threadIdx.x;
    if (self < s.n_pending)
        b.pending[self] = token_resolve(r.words[s.first_pending + self], global<int32_t>(r.op.ids));
    __syncthreads();
    for (int32_t i = self; i < s.n_edits; i += blockDim.x)
        apply_edit(r, reinterpret_cast<const token_edit *>(&r.words[s.first_edit])[i], s.n_pending);
    __syncthreads();
    bool is_new = self < s.n_pending && !b.is_counted[self];
    for (int32_t i = 0; is_new && i < self; i++)
        is_new = b.pending[i] != b.pending[self];
    __syncthreads();
    if (is_new)
        apply_edit(r, {b.pending[self], 0, 0}, s.n_pending);
    __syncthreads();
    if (s.first_mask < 0)
        return;
    float *logits = r.by_id(r.op.logits);
#pragma unroll 8
    for (uint32_t id = r.op.columns.begin + self; id < r.op.columns.end; id += blockDim.x)
        if (!(__ldg(&r.words[s.first_mask + id / 32]) >> id % 32 & 1))
            logits[id] = BANNED_LOGIT;
    __syncthreads();
}

DEVICE void prepare(const sampled_row &r)
{
    sample_state &state = block_notes().state;
    const sample_row *s = r.settings();
    token_set share = r.share(r.op.logits);
    survey found = survey_share(share);
    if (threadIdx.x == 0) {
        sample_start(&state, s);
        state.best.records.n = found.first_id < 0 && share.n > 0 ? NOT_FINITE : 0;
        *r.n_shortlisted() = found.first_id < 0 ? 0 : -1;
    }
    if (found.first_id < 0)
        return;
    if (row_count_tops(s) > 0)
        find_tops(r.scratch(), share, found, row_count_tops(s));
    if (row_keeps_raw(s)) {
        float *raw = r.by_id(r.op.spare);
        for_each_token(share, [=](candidate token) { raw[token.id] = token.logit; });
    }
    if (row_edits(s)) {
        apply_edits(r);
        if (row_selects(s) || !row_draws(s))
            found = survey_share(share);
    }
    if (row_selects(s)) {
        token_set set = list_likeliest(r.shortlist(), share, found.own_max, s->top_k, LEAST_LOGIT);
        if (threadIdx.x == 0 && set.ids)
            *r.n_shortlisted() = set.n;
    }
    if (threadIdx.x == 0 && !row_draws(s))
        state.best.records.tokens[state.best.records.n++] = token_of(share, found.first_id);
}

/* Goes from the last record to the first: each is the luckiest token before the one found last.
 * No two ids have the same noise_high(), so that alone orders their noise. */
DEVICE void climb_records(candidate &bar, int32_t &n_found, const token_set &set, uint64_t stream)
{
    for (;; n_found++) {
        uint64_t luckiest = 0;
        for_each_token(set, [&](candidate token) {
            if (comes_before(token, bar))
                luckiest = max(luckiest, keyed_id(~noise_high(stream, token.id), token.id));
        });
        int32_t id = block_best_id(luckiest);
        if (id < 0)
            return;
        bar = token_of(set, id);
        if (threadIdx.x == 0)
            block_notes().climbed[n_found % MAX_RECORDS] = bar;
    }
}

/* Every record is among the luckiest tokens, or comes before all of those. With about the square
 * root of n in the first list, the second is as short. The first is made without the logits. */
DEVICE void find_records(const sampled_row &r)
{
    sample_block &b = block_notes();
    token_set all = r.drawable();
    uint64_t stream = noise_stream(r.settings());
    uint32_t most = UINT32_MAX >> (32 - __clz(all.n)) / 2;
    candidate bar = b.state.limit;
    int32_t n_found = 0;
    token_set lucky = narrow_down(r.scratch(), all, true, [=](candidate token) {
        return noise_high(stream, token.id) <= most;
    });
    climb_records(bar, n_found, lucky, stream);
    if (lucky.n < all.n) {
        token_set early = narrow_down(r.scratch(), all, true,
                                      [=](candidate token) { return comes_before(token, bar); });
        climb_records(bar, n_found, early, stream);
    }
    __syncthreads();
    records &own = b.state.best.records;
    for (int32_t i = threadIdx.x; i < min(n_found, MAX_RECORDS); i += blockDim.x)
        own.tokens[i] = b.climbed[(n_found - 1 - i) % MAX_RECORDS];
    if (threadIdx.x == 0 && n_found > 0)
        own.n = min(n_found, MAX_RECORDS);
    __syncthreads();
}

/* mass_joined(mass_of_weight()), in one conversion. */
DEVICE uint64_t mass_of(float logit, float max, float sharpness)
{
    return static_cast<uint64_t>(sample_weight(logit, max, sharpness) * (1ULL << MASS_BITS));
}

/* A pass takes several bars: first the limit, and then the records from the last. Each bar comes
 * before the one ahead of it, so most tokens of a peaked row meet only two. */
DEVICE void weigh_records(const sampled_row &r)
{
    sample_block &b = block_notes();
    const records &all = b.state.best.records;
    token_set set = r.drawable();
    float max = all.tokens[0].logit, sharpness = r.settings()->sharpness;
    if (threadIdx.x == 0)
        b.note.masses.before[0] = 0;
    for (int32_t last = all.n; last > 0; last -= SAMPLE_BARS) {
        candidate bars[SAMPLE_BARS];
        uint64_t sums[SAMPLE_BARS] = {};
        UNROLL
        for (int32_t i = 0; i < SAMPLE_BARS; i++)
            bars[i] = last - i == all.n ? b.state.limit : all.tokens[max_i32(last - i, 0)];
        for_each_token(set, [&](candidate token) {
            if (!comes_before(token, bars[0]))
                return;
            uint64_t mass = mass_of(token.logit, max, sharpness);
            UNROLL
            for (int32_t i = 0; i < SAMPLE_BARS; i++) {
                if (i > 0 && !comes_before(token, bars[i]))
                    break;
                sums[i] += mass;
            }
        });
        UNROLL
        for (int32_t i = 0; i < SAMPLE_BARS; i++) {
            if (i == last)
                break;
            uint64_t sum = block_sum(sums[i]);
            if (threadIdx.x == 0)
                (last - i == all.n ? b.note.masses.total : b.note.masses.before[last - i]) = sum;
        }
    }
}

DEVICE void weigh_raw(const sampled_row &r)
{
    sample_block &b = block_notes();
    const offer_note &all = b.state.best;
    const sample_row *s = r.settings();
    token_set raw = r.share(row_keeps_raw(s) ? r.op.spare : r.op.logits);
    float max = all.tops.tokens[0].logit;
    uint64_t total = 0;
    for_each_token(raw, [&](candidate token) { total += mass_of(token.logit, max, LOG2_E); });
    total = block_sum(total);
    if (threadIdx.x == 0)
        b.note.masses.raw_total = total;
    for (int32_t i = threadIdx.x; i < all.records.n; i += blockDim.x) {
        int32_t id = s->scored_id < 0 ? all.records.tokens[i].id : s->scored_id;
        b.note.masses.raw_bits[i] = range_has(r.op.columns, id) ? f32_bits(raw.logits[id]) : 0;
    }
}

/* Leaves the member's note in shared memory. */
DEVICE void run_phase(const sampled_row &r, int32_t phase)
{
    sample_block &b = block_notes();
    const sample_row *s = r.settings();
    if (phase > SAMPLE_COUNT && phase <= SAMPLE_OFFER && row_selects(s))
        merge_counts(r.notes(), r.op.n_members);
    if (phase == SAMPLE_PREPARE) {
        prepare(r);
    } else if (phase < SAMPLE_OFFER) {
        count_keys(r.drawable(), phase - SAMPLE_COUNT,
                   [](candidate token) { return logit_key(token.logit); });
    } else if (phase == SAMPLE_OFFER) {
        if (row_selects(s))
            find_limit(r.drawable(), r.notes(), r.op.self);
        if (row_draws(s))
            find_records(r);
        copy_words(&b.note.offer, &b.state.best);
    } else {
        if (threadIdx.x == 0)
            sample_merge_offers(&b.state, r.notes(), r.op.n_members, s);
        __syncthreads();
        if (sample_needs_masses(&b.state, s))
            weigh_records(r);
        if (s->n_top != NO_SCORES && b.state.best.records.n != NOT_FINITE)
            weigh_raw(r);
    }
}

/* A gather sends the notes of all rows alike, so every op leaves a whole one, wanted or not. */
KERNEL(SAMPLE_THREADS, 2) sample_rows(const sample_args a)
{
    if (blockIdx.x >= count_rows(a.rows))
        return;
    sample_block &b = block_notes();
    sampled_row r = {a.op, step_words(global<step>(a.rows.step))};
    sample_state *kept = global<sample_state>(a.op.states) + blockIdx.x;
    for (int32_t i = threadIdx.x; i < sizeof b / sizeof(uint64_t); i += blockDim.x)
        shared<uint64_t>(i * sizeof(uint64_t)) = 0;
    __syncthreads();
    if (a.op.phases.begin > SAMPLE_PREPARE) {
        copy_words(&b.state, kept);
        __syncthreads();
    }
    bool selects = row_selects(r.settings());
#pragma unroll 1
    for (int32_t phase = a.op.phases.begin; phase < a.op.phases.end; phase++) {
        if (phase >= SAMPLE_COUNT && phase < SAMPLE_OFFER && !selects)
            continue;
        run_phase(r, phase);
        __syncthreads();
        copy_words(&r.notes()[a.op.self], &b.note);
        __syncthreads();
    }
    copy_words(kept, &b.state);
}

/* A thread takes a row. */
KERNEL(WARP) sample_choose_rows(const sample_args a)
{
    int32_t row = blockIdx.x * WARP + threadIdx.x;
    if (row < count_rows(a.rows))
        global<int32_t>(a.op.ids)[row] = sample_choose(
            global<sample_scores>(a.op.scores) + row, global<sample_state>(a.op.states) + row,
            reinterpret_cast<const sample_note *>(tensor_row(a.op.notes, row)), a.op.n_members,
            step_sample_rows(global<step>(a.rows.step)) + row);
}

#endif
