/* The planner, against exhaustive searches. */
#include <string.h>

#include "base/tile.h"
#include "dit/plan.h"
#include "shard/plan.h"
#include "tests/support/configs.h"

static struct model_config small(const char *changes)
{
    return config_changed("'model_type': 'llama', 'num_hidden_layers': 7, 'hidden_size': 72,"
                          "'intermediate_size': 172, 'vocab_size': 1001, 'head_dim': 8,"
                          "'num_attention_heads': 9, 'num_key_value_heads': 3",
                          changes);
}

/* Its dense layers weigh a fifth of the others. */
static const char UNEVEN[] =
    "'model_type': 'qwen3_moe', 'num_experts': 9, 'num_experts_per_tok': 2,"
    "'moe_intermediate_size': 140, 'mlp_only_layers': [0, 1, 4]";

static bool is(struct range range, int32_t begin, int32_t end)
{
    return range.begin == begin && range.end == end;
}

static void test_nine_heads_on_two_ranks_share_a_kv_head(void)
{
    struct model_config config = small("");
    struct plan a = plan_make(&config, (struct layout){2, 1}, 0);
    struct plan b = plan_make(&config, (struct layout){2, 1}, 1);
    CHECK(is(a.q_heads, 0, 5) && is(a.kv_heads, 0, 2));
    CHECK(is(b.q_heads, 5, 9) && is(b.kv_heads, 1, 3));
}

/* The least (largest KV count, largest query count), as 100 * KV + query, over every way to cut. */
static int32_t best_head_cost(int32_t n_heads, int32_t group, int32_t tp)
{
    int32_t best = INT32_MAX;
    for (uint32_t cuts = 0; cuts < 1U << (n_heads - 1); cuts++) {
        if (__builtin_popcount(cuts) >= tp)
            continue;
        int32_t max_q = 0, max_kv = 0;
        for (int32_t begin = 0, last = 0; last < n_heads; last++)
            if (last == n_heads - 1 || cuts >> last & 1) {
                max_q = max_i32(max_q, last + 1 - begin);
                max_kv = max_i32(max_kv, last / group - begin / group + 1);
                begin = last + 1;
            }
        best = min_i32(best, 100 * max_kv + max_q);
    }
    return best;
}

static void check_heads(const struct model_config *config, int32_t tp)
{
    int32_t group = config->n_heads / config->n_kv_heads, next = 0, max_q = 0, max_kv = 0;
    for (int32_t ordered_rank = 0; ordered_rank < tp; ordered_rank++) {
        struct plan plan = plan_make(config, (struct layout){tp, 1}, ordered_rank);
        CHECK(plan.q_heads.begin == next && plan.q_heads.end >= next);
        next = plan.q_heads.end;
        CHECK(range_size(plan.q_heads) == 0
                  ? range_size(plan.kv_heads) == 0
                  : is(plan.kv_heads, plan.q_heads.begin / group, (next - 1) / group + 1));
        max_q = max_i32(max_q, range_size(plan.q_heads));
        max_kv = max_i32(max_kv, range_size(plan.kv_heads));
    }
    CHECK(next == config->n_heads);
    CHECK_MSG(100 * max_kv + max_q == best_head_cost(config->n_heads, group, tp),
              "%d/%d heads on %d ranks", config->n_heads, config->n_kv_heads, tp);
}

static void test_no_cut_of_the_heads_is_better(void)
{
    struct model_config config = small("");
    for (config.n_heads = 1; config.n_heads <= 16; config.n_heads++)
        for (config.n_kv_heads = 1; config.n_kv_heads <= config.n_heads; config.n_kv_heads++)
            for (int32_t tp = 1; config.n_heads % config.n_kv_heads == 0 && tp <= 18; tp++)
                check_heads(&config, tp);
}

static int64_t stage_weight(const struct model_config *c, struct range layers, int32_t stage,
                            int32_t pp)
{
    int64_t n = c->dim * (int64_t)((stage == 0 ? c->vocab_size : 0) +
                                   (stage == pp - 1 ? c->vocab_size + 1 : 0));
    for (int32_t i = layers.begin; i < layers.end; i++) {
        const struct layer_spec *l = config_layer(c, i);
        int32_t mlp = l->experts.n ? l->experts.n * (3 * l->ffn_dim + 1) : 3 * l->ffn_dim;
        n += c->dim * (2 + 2 * (c->n_heads + c->n_kv_heads) * c->head_dim + mlp) +
             (layer_has(l, ROLE_Q_NORM) ? 2 * c->head_dim : 0);
    }
    return n;
}

static int64_t best_stage_weight(const struct model_config *c, int32_t first, int32_t stage,
                                 int32_t pp)
{
    if (stage == pp - 1)
        return stage_weight(c, (struct range){first, c->n_layers}, stage, pp);
    int64_t best = INT64_MAX;
    for (int32_t end = first; end <= c->n_layers; end++)
        best = min_i64(best, max_i64(stage_weight(c, (struct range){first, end}, stage, pp),
                                     best_stage_weight(c, end, stage + 1, pp)));
    return best;
}

static void check_layers(struct model_config config)
{
    for (config.vocab_size = 1; config.vocab_size < 20000; config.vocab_size += 853)
        for (int32_t pp = 2; pp <= 10; pp++) {
            struct layout layout = {1, pp};
            int64_t heaviest = 0;
            int32_t next = 0;
            for (int32_t stage = 0; stage < pp; stage++) {
                struct range layers =
                    plan_make(&config, layout, layout_ordered_rank(layout, stage, 0)).layers;
                CHECK(layers.begin == next);
                next = layers.end;
                heaviest = max_i64(heaviest, stage_weight(&config, layers, stage, pp));
            }
            CHECK(next == config.n_layers && heaviest == best_stage_weight(&config, 0, 0, pp));
        }
}

static void test_no_cut_of_the_layers_is_better(void)
{
    check_layers(small(""));
    check_layers(small(UNEVEN));
}

/* Llama 3 70B. Cuts that leave the last stage 8 layers have the same heaviest stage. */
static void test_stages_below_the_heaviest_are_even_too(void)
{
    struct model_config config =
        small("'num_hidden_layers': 80, 'hidden_size': 8192, 'intermediate_size': 28672,"
              "'vocab_size': 128256, 'head_dim': 128, 'num_attention_heads': 64,"
              "'num_key_value_heads': 8");
    static const int32_t n_layers[] = {9, 11, 11, 10, 10, 10, 10, 9};
    struct layout layout = {1, COUNT_OF(n_layers)};
    for (int32_t stage = 0; stage < layout.pp; stage++) {
        struct plan plan = plan_make(&config, layout, layout_ordered_rank(layout, stage, 0));
        CHECK(range_size(plan.layers) == n_layers[stage]);
    }
}

/* Returns how many stages hold the tensor; each of them must hold all of it. */
static int32_t check_rows(const struct model_config *config, struct layout layout,
                          const struct tensor_spec *tensor)
{
    bool copied = tensor->n_columns == 0 || tensor->role == ROLE_ROUTER || tensor->role == ROLE_K ||
                  tensor->role == ROLE_V;
    int32_t n_holders = 0;
    for (int32_t stage = 0; stage < layout.pp; stage++) {
        int32_t next = 0;
        for (int32_t tp_rank = 0; tp_rank < layout.tp; tp_rank++) {
            struct plan plan =
                plan_make(config, layout, layout_ordered_rank(layout, stage, tp_rank));
            struct range rows = plan_rows(&plan, config, tensor);
            CHECK(plan.stage == stage && plan.tp_rank == tp_rank);
            if (range_size(rows) == 0)
                continue;
            CHECK(copied ? rows.begin <= next : rows.begin == next);
            if (!copied && tensor->role != ROLE_Q) {
                CHECK(rows.begin % TILE_ROWS == 0);
                CHECK(range_size(tiles_covering(rows)) <=
                      ceil_div(tensor_tiles(tensor).end, layout.tp));
            }
            next = rows.end;
        }
        CHECK(next == 0 || next == tensor->n_rows);
        n_holders += next > 0;
    }
    return n_holders;
}

static void test_every_row_has_an_owner_on_any_layout(void)
{
    static const struct layout layouts[] = {{1, 1}, {2, 2},  {3, 1},  {1, 3},
                                            {5, 2}, {12, 1}, {2, 11}, {70, 1}};
    for (int32_t i = 0; i < 4 * COUNT_OF(layouts); i++) {
        struct layout layout = layouts[i / 4];
        struct model_config config = small(i % 4 < 2 ? "" : UNEVEN);
        config.tied_head = i % 2;
        CHECK(plan_make(&config, layout, 0).stage == layout.pp - 1);
        for (int32_t index = 0; index < tensor_count(&config); index++) {
            struct tensor_spec tensor = tensor_at(&config, index);
            bool at_both_ends = index == 0 && config.tied_head && layout.pp > 1;
            CHECK(tensor_of_expert(&config, tensor.role, tensor.layer, tensor.expert).index ==
                  index);
            CHECK(check_rows(&config, layout, &tensor) == 1 + at_both_ends);
        }
    }
}

/* The sizes of the ranks' parts, which must lie end to end and be the same in both planners. */
static void check_mlp_rows(int32_t ffn_dim, int32_t tp, const int32_t *sizes)
{
    struct model_config config = small("");
    struct dit_config dit = {.dim = 72, .n_heads = 9, .n_blocks = 1, .ffn_dim = ffn_dim};
    config.kinds[0].ffn_dim = ffn_dim;
    for (int32_t ordered_rank = 0, begin = 0; ordered_rank < tp; begin += sizes[ordered_rank++]) {
        struct plan plan = plan_make(&config, (struct layout){tp, 1}, ordered_rank);
        struct dit_plan other =
            dit_plan_make(&dit, (struct dit_layout){2, 1, 1, tp, 1}, ordered_rank);
        CHECK_MSG(is(plan_share(&plan, &config, config.kinds, AXIS_FFN), begin,
                     begin + sizes[ordered_rank]) &&
                      is(other.ffn_rows, begin, begin + sizes[ordered_rank]),
                  "%d rows, rank %d of %d", ffn_dim, ordered_rank, tp);
    }
}

static void test_an_mlp_is_cut_between_groups_where_that_costs_under_3_percent(void)
{
    check_mlp_rows(8192, 3, (int32_t[]){2752, 2752, 2688}); /* 0.6% over 2,736 */
    check_mlp_rows(2240, 2, (int32_t[]){1152, 1088});       /* 2.9% over 1,120 */
    check_mlp_rows(2112, 2, (int32_t[]){1056, 1056});       /* 1,088 would be 3.03% more */
    check_mlp_rows(8208, 3, (int32_t[]){2736, 2736, 2736}); /* it ends inside a group anyway */
    check_mlp_rows(64, 2, (int32_t[]){32, 32});
}

static void test_a_tied_head_is_the_embedding(void)
{
    struct model_config untied = small(""), tied = untied;
    tied.tied_head = true;
    CHECK(strcmp(tensor_of(&tied, ROLE_HEAD, 0).name, "model.embed_tokens.weight") == 0);
    CHECK(strcmp(tensor_of(&untied, ROLE_HEAD, 0).name, "lm_head.weight") == 0);
    CHECK(tensor_count(&tied) == 7 * 9 + 2 && tensor_count(&untied) == 7 * 9 + 3);
}

static void test_layouts_are_completed_or_refused(void)
{
    static const struct layout asked[] = {{0, 0}, {2, 0}, {0, 6}, {6, 1}};
    static const int32_t expected_tp[] = {3, 2, 1, 6};
    struct error err;
    for (int32_t i = 0; i < COUNT_OF(asked); i++) {
        struct layout layout = asked[i];
        CHECK(layout_resolve(&layout, 6, 3, &err));
        CHECK(layout.tp == expected_tp[i] && layout.tp * layout.pp == 6);
    }
    CHECK_REFUSED(layout_resolve(&(struct layout){4, 0}, 6, 6, &err), &err, "--tp 4", "6 ranks",
                  "--tp 3 --pp 2", "--tp 1 --pp 6");
    CHECK_REFUSED(layout_resolve(&(struct layout){0, 7}, 6, 6, &err), &err, "--pp 7");
    CHECK_REFUSED(layout_resolve(&(struct layout){-2, -3}, 6, 6, &err), &err, "--tp -2");
    CHECK_REFUSED(layout_resolve(&(struct layout){65536, 65536}, 1, 1, &err), &err, "1 rank");
}

static void test_replicas_divide_the_ranks_first(void)
{
    static const struct {
        struct layout asked;
        int32_t dp, tp, pp;
    } cases[] = {
        {{0}, 1, 4, 3},         {{.dp = 2}, 2, 2, 3},          {{.dp = 3}, 3, 4, 1},
        {{.dp = 12}, 12, 1, 1}, {{.dp = 2, .tp = 3}, 2, 3, 2}, {{.dp = 3, .pp = 4}, 3, 1, 4}};
    struct error err;
    for (int32_t i = 0; i < COUNT_OF(cases); i++) {
        struct layout l = cases[i].asked;
        CHECK(layout_resolve(&l, 12, 4, &err));
        CHECK(l.dp == cases[i].dp && l.tp == cases[i].tp && l.pp == cases[i].pp);
    }
    CHECK_REFUSED(layout_resolve(&(struct layout){.dp = 5}, 12, 4, &err), &err, "--dp 5",
                  "12 ranks", "--dp 1, 2, 3, 4, 6 or 12");
    CHECK_REFUSED(layout_resolve(&(struct layout){.dp = 3, .tp = 3}, 12, 4, &err), &err,
                  "--dp 3 with --tp 4 --pp 1, --tp 2 --pp 2 or --tp 1 --pp 4");
    CHECK_REFUSED(layout_resolve(&(struct layout){.tp = 2, .pp = 1}, 12, 4, &err), &err,
                  "with --dp 6");
}

TEST_MAIN(TEST(test_nine_heads_on_two_ranks_share_a_kv_head),
          TEST(test_no_cut_of_the_heads_is_better), TEST(test_no_cut_of_the_layers_is_better),
          TEST(test_stages_below_the_heaviest_are_even_too),
          TEST(test_every_row_has_an_owner_on_any_layout), TEST(test_a_tied_head_is_the_embedding),
          TEST(test_an_mlp_is_cut_between_groups_where_that_costs_under_3_percent),
          TEST(test_layouts_are_completed_or_refused), TEST(test_replicas_divide_the_ranks_first))
