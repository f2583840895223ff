/* In the recorded passes, a gather is marked for preparing exactly when it may be. */
#include "dit/pass.h"
#include "kernels/cpu/cpu.h"
#include "model/decoder.h"
#include "tests/support/configs.h"

static const struct linear *linear_of(const struct op *op)
{
    return op->kind == OP_LINEAR    ? &op->linear
           : op->kind == OP_EXPERTS ? &op->experts.linear
                                    : NULL;
}

/* Judges each gather by the op that follows it. Returns how many may prepare whole groups. */
static int32_t check_gathers(const struct program *p)
{
    int32_t n_marked = 0;
    for (int32_t i = 0; i < p->n_ops; i++) {
        if (p->ops[i].kind != OP_GATHER)
            continue;
        const struct gather *gather = &p->ops[i].gather;
        const struct linear *next = i + 1 < p->n_ops ? linear_of(&p->ops[i + 1]) : NULL;
        bool may = gather->by == GATHER_COLUMNS && next &&
                   next->in.data.addr == gather->x.data.addr && next->label != LABEL_ROUTER &&
                   (!next->norm.gain.addr ||
                    (next->norm.kind == NORM_RMS && next->w.format.type != DTYPE_F16));
        if (!p->ops[i].n_routed)
            CHECK_MSG(gather->may_prepare == may, "op %d of %d", i, p->n_ops);
        for (int32_t member = 0; member < gather->n_members; member++)
            may = may && gather->cut[member].end % 64 == 0;
        CHECK_MSG(gather->may_prepare_whole_groups == may, "op %d of %d", i, p->n_ops);
        CHECK(!next || next->follows_gather == may);
        n_marked += gather->may_prepare_whole_groups;
    }
    return n_marked;
}

static struct backend *open_backend(void)
{
    struct backend *backend = NULL;
    struct error err;
    REQUIRE_OK(cpu_open(&backend, &(struct cpu_options){"portable", 1, 1 << 30}, &err), &err);
    return backend;
}

/* Nothing runs, so weights need only a type, and norms only an address. */
static int32_t count_in_llama(struct model_config config, enum dtype type, int32_t tp)
{
    struct weight w = {weight_format_of(type), 2, 64};
    struct norm norm = {{64}};
    struct layer_weights layer = {.attn_norm = norm,
                                  .qkv = w,
                                  .out = w,
                                  .mlp = {norm, .gate_up = w, .down = w},
                                  .router.matrix = {weight_format_of(DTYPE_BF16), 1, 64}};
    struct layer_weights layers[2] = {layer, layer};
    struct decoder_weights weights = {w, layers, norm, w};
    struct kv_layer kv[2] = {0};
    struct kv_cache cache = {.layers = kv};
    struct plan plan = plan_make(&config, (struct layout){tp, 1}, tp - 1);
    struct backend *backend = open_backend();
    struct decoder_pass decoder_pass;
    struct error err;
    REQUIRE_OK(decoder_pass_record(&decoder_pass, backend, &config, &plan, &weights, &cache,
                                   &(struct decoder_limits){{1, 8, 1, 1}, 16, 1}, &err),
               &err);
    int32_t n_marked = check_gathers(&decoder_pass.programs[PROGRAM_BODY]);
    decoder_pass_close(&decoder_pass);
    backend->close(backend);
    return n_marked;
}

/* Two layers of Llama-3.2-1B. */
static struct model_config llama(const char *changes)
{
    return config_changed("'model_type': 'llama', 'num_hidden_layers': 2, 'hidden_size': 2048,"
                          "'intermediate_size': 8192, 'vocab_size': 128256, 'head_dim': 64,"
                          "'num_attention_heads': 32, 'num_key_value_heads': 8",
                          changes);
}

/* Of the eight gathers, only the last, which completes x for the head, must be in f32. */
static void test_a_llama_prepares_its_heads_its_hidden_row_and_its_residual(void)
{
    for (int32_t tp = 2; tp <= 8; tp *= 2) {
        CHECK_MSG(count_in_llama(llama(""), DTYPE_INT8, tp) == 7, "int8 on %d ranks", tp);
        CHECK_MSG(count_in_llama(llama(""), DTYPE_INT4, tp) == 7, "int4 on %d ranks", tp);
        CHECK_MSG(count_in_llama(llama(""), DTYPE_BF16, tp) == 7, "bf16 on %d ranks", tp);
    }
}

static void test_a_residual_is_never_narrowed_to_f16(void)
{
    CHECK(count_in_llama(llama(""), DTYPE_F16, 2) == 4);
}

static void test_a_mixture_completes_the_residual_for_its_router(void)
{
    struct model_config config =
        llama("'model_type': 'mixtral', 'num_experts': 8, 'num_experts_per_tok': 2");
    CHECK(count_in_llama(config, DTYPE_INT8, 3) == 5);
    CHECK(count_in_llama(config, DTYPE_BF16, 3) == 5);
}

static void test_cuts_inside_a_group_are_told_apart(void)
{
    struct model_config config = llama("");
    config.kinds[0].value_dim = 80;
    CHECK(count_in_llama(config, DTYPE_INT8, 3) == 5);
    config.kinds[0].ffn_dim = 320;
    CHECK(count_in_llama(config, DTYPE_INT8, 3) == 3);
    config.dim = 320;
    CHECK(count_in_llama(config, DTYPE_INT8, 3) == 0);
}

static int32_t count_in_dit(enum dtype type, int32_t tp)
{
    struct dit_shape shape = {{1152, 16, 72, 1, 3072, 16, 8, 64, 8}, .n_cond = 4, DTYPE_BF16};
    shape.plan = dit_plan_make(&shape.config, (struct dit_layout){2, 1, 1, tp, 1}, tp - 1);
    struct weight w = {weight_format_of(type), 2, 64};
    struct norm n = {{64}, .kind = NORM_LAYER};
    struct dit_block_weights block = {w, w, n, n, w, w, w, n, n, n, n, w, w};
    struct backend *backend = open_backend();
    struct dit_space space;
    struct dit dit;
    struct error err;
    REQUIRE_OK(dit_space_open(&space, backend, &shape, &err), &err);
    dit_record(&dit, &shape, &(struct dit_weights){.blocks = &block, .n_blocks = 1}, &space);
    int32_t n_marked = 0;
    for (int32_t i = 0; i < dit.n_programs; i++)
        n_marked += check_gathers(&dit.programs[i]);
    dit_close(&dit);
    dit_space_close(&space);
    backend->close(backend);
    return n_marked;
}

/* Each pass has an MLP and two attentions, of which the unconditional one's second is prepared
 * once. Heads of 72 end on a group only in eights. */
static void test_a_dit_prepares_what_its_cuts_allow(void)
{
    CHECK(count_in_dit(DTYPE_INT8, 2) == 6);
    CHECK(count_in_dit(DTYPE_INT8, 4) == 2);
    CHECK(count_in_dit(DTYPE_F16, 2) == 6);
}

TEST_MAIN(TEST(test_a_llama_prepares_its_heads_its_hidden_row_and_its_residual),
          TEST(test_a_residual_is_never_narrowed_to_f16),
          TEST(test_a_mixture_completes_the_residual_for_its_router),
          TEST(test_cuts_inside_a_group_are_told_apart),
          TEST(test_a_dit_prepares_what_its_cuts_allow))
