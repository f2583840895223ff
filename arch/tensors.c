#include "arch/tensors.h"

#include <assert.h>
#include <stdio.h>

#include "base/tile.h"

int32_t axis_size(const struct model_config *config, const struct layer_spec *layer,
                  enum tensor_axis axis)
{
    if (!layer)
        return axis == AXIS_DIM ? config->dim : axis == AXIS_VOCAB ? config->vocab_size : 0;
    const int32_t sizes[N_TENSOR_AXES] = {
        [AXIS_DIM] = config->dim,
        [AXIS_VOCAB] = config->vocab_size,
        [AXIS_Q] = config->n_heads * layer->head_dim,
        [AXIS_K] = layer->n_kv_heads * layer->head_dim,
        [AXIS_V] = layer->n_kv_heads * layer->value_dim,
        [AXIS_ATTENDED] = config->n_heads * layer->value_dim,
        [AXIS_HEADS] = config->n_heads,
        [AXIS_HEAD_DIM] = layer->head_dim,
        [AXIS_FFN] = layer->ffn_dim,
        [AXIS_SHARED_FFN] = layer->experts.shared_dim,
        [AXIS_EXPERTS] = layer->experts.n,
        [AXIS_FLAT_ROUTER] = layer->experts.n * config->dim,
        [AXIS_ONE] = 1,
    };
    return sizes[axis];
}

static int32_t count_copies(const struct layer_spec *layer, const struct tensor_rule *rule)
{
    return layer && strchr(rule->name, '*') ? layer->experts.n : 1;
}

int64_t rule_count_parameters(const struct model_config *config, const struct layer_spec *layer,
                              const struct tensor_rule *rule)
{
    return (int64_t)count_copies(layer, rule) * axis_size(config, layer, rule->rows) *
           max_i32(axis_size(config, layer, rule->columns), 1);
}

/* The order of a layer's tensors in the table. A stored batch identifies a checkpoint by its files
 * as the table first reaches them, so roles may be added anywhere, but never exchanged. */
static const struct role_form {
    enum tensor_role role;
    enum tensor_axis rows, columns;                     /* as the forward pass needs them */
    enum { IN_ANY_LAYER, BY_EXPERT, IN_MIXTURE } place; /* BY_EXPERT: or once, in a dense MLP */
} LAYER_ROLES[] = {
    {ROLE_ATTN_NORM, AXIS_DIM},
    {ROLE_Q, AXIS_Q, AXIS_DIM},
    {ROLE_K, AXIS_K, AXIS_DIM},
    {ROLE_V, AXIS_V, AXIS_DIM},
    {ROLE_Q_BIAS, AXIS_Q},
    {ROLE_K_BIAS, AXIS_K},
    {ROLE_V_BIAS, AXIS_V},
    {ROLE_Q_NORM, AXIS_Q}, /* or AXIS_HEAD_DIM */
    {ROLE_K_NORM, AXIS_K}, /* or AXIS_HEAD_DIM */
    {ROLE_SINKS, AXIS_HEADS},
    {ROLE_OUT, AXIS_DIM, AXIS_ATTENDED},
    {ROLE_OUT_BIAS, AXIS_DIM},
    {ROLE_ATTN_POST_NORM, AXIS_DIM},
    {ROLE_FFN_NORM, AXIS_DIM},
    {ROLE_ROUTER_NORM, AXIS_DIM, .place = IN_MIXTURE},
    {ROLE_ROUTER, AXIS_EXPERTS, AXIS_DIM, IN_MIXTURE},
    {ROLE_EXACT_ROUTER, AXIS_FLAT_ROUTER, .place = IN_MIXTURE},
    {ROLE_ROUTER_BIAS, AXIS_EXPERTS, .place = IN_MIXTURE},
    {ROLE_CHOICE_BIAS, AXIS_EXPERTS, .place = IN_MIXTURE},
    {ROLE_EXPERT_FACTORS, AXIS_EXPERTS, .place = IN_MIXTURE},
    {ROLE_GATE, AXIS_FFN, AXIS_DIM, BY_EXPERT},
    {ROLE_UP, AXIS_FFN, AXIS_DIM, BY_EXPERT},
    {ROLE_GATE_BIAS, AXIS_FFN, .place = BY_EXPERT},
    {ROLE_UP_BIAS, AXIS_FFN, .place = BY_EXPERT},
    {ROLE_DOWN, AXIS_DIM, AXIS_FFN, BY_EXPERT},
    {ROLE_DOWN_BIAS, AXIS_DIM, .place = BY_EXPERT},
    {ROLE_EXPERTS_POST_NORM, AXIS_DIM, .place = IN_MIXTURE},
    {ROLE_SHARED_NORM, AXIS_DIM, .place = IN_MIXTURE},
    {ROLE_SHARED_GATE, AXIS_SHARED_FFN, AXIS_DIM, IN_MIXTURE},
    {ROLE_SHARED_UP, AXIS_SHARED_FFN, AXIS_DIM, IN_MIXTURE},
    {ROLE_SHARED_DOWN, AXIS_DIM, AXIS_SHARED_FFN, IN_MIXTURE},
    {ROLE_SHARED_POST_NORM, AXIS_DIM, .place = IN_MIXTURE},
    {ROLE_FFN_POST_NORM, AXIS_DIM},
    {ROLE_LAYER_FACTOR, AXIS_ONE},
};
_Static_assert(COUNT_OF(LAYER_ROLES) == N_ROLES - 3, "all but the embedding, final norm and head");

/* The roles that one layer has, in that order. The last n_per_expert of them repeat for each
 * expert. */
struct layer_order {
    enum tensor_role roles[N_ROLES];
    int32_t n_single, n_per_expert;
};

static struct layer_order order_of(const struct layer_spec *layer)
{
    struct layer_order order = {0};
    const struct role_form *end = LAYER_ROLES + COUNT_OF(LAYER_ROLES);
    for (const struct role_form *form = LAYER_ROLES; form < end; form++)
        if (layer_has(layer, form->role) && !strchr(layer->tensors[form->role].name, '*'))
            order.roles[order.n_single++] = form->role;
    for (const struct role_form *form = LAYER_ROLES; form < end; form++)
        if (strchr(layer->tensors[form->role].name, '*'))
            order.roles[order.n_single + order.n_per_expert++] = form->role;
    return order;
}

static bool is_needed(const struct layer_spec *layer, struct role_form form)
{
    if (form.role == ROLE_ROUTER)
        return layer->experts.n > 0 && !layer_has(layer, ROLE_EXACT_ROUTER);
    if (form.role == ROLE_V)
        return !layer->norms_values || layer->value_dim != layer->head_dim;
    return form.columns != AXIS_NONE && (form.place != IN_MIXTURE || layer->experts.shared_dim > 0);
}

/* What keeps the forward pass from running a layer's tensor of this role, or NULL. */
static const char *flaw_of(const struct layer_spec *layer, struct role_form form)
{
    const struct tensor_rule *rule = &layer->tensors[form.role];
    bool has_experts = layer->experts.n > 0;
    if (!layer_has(layer, form.role))
        return is_needed(layer, form) ? "a matrix that the layer needs is missing" : NULL;
    bool spans_one_head =
        (form.role == ROLE_Q_NORM || form.role == ROLE_K_NORM) && rule->rows == AXIS_HEAD_DIM;
    if ((rule->rows != form.rows && !spans_one_head) || rule->columns != form.columns)
        return "its axes are not those of its role (see LAYER_ROLES)";
    if ((strchr(rule->name, '*') != NULL) != (has_experts && form.place == BY_EXPERT))
        return "the tensors of experts have a '*' in their names, and no other tensor has";
    if (form.place == IN_MIXTURE && !has_experts)
        return "the layer has no experts";
    if ((form.role == ROLE_EXPERTS_POST_NORM || form.role == ROLE_SHARED_POST_NORM) &&
        !layer_has(layer, ROLE_FFN_POST_NORM))
        return "a mixture's terms have norms only if their sum has one";
    for (enum tensor_role other = 0; other < form.role; other++)
        if (strcmp(layer->tensors[other].name, rule->name) == 0)
            return "two roles have that name";
    return NULL;
}

bool layer_check_tensors(const struct layer_spec *layer, struct error *err)
{
    for (int32_t i = 0; i < COUNT_OF(LAYER_ROLES); i++) {
        const char *flaw = flaw_of(layer, LAYER_ROLES[i]);
        if (flaw)
            return error_runtime(err, "the family's table of tensors is wrong at \"%s\": %s",
                                 layer->tensors[LAYER_ROLES[i].role].name, flaw);
    }
    return true;
}

int32_t layer_count_tensors(const struct layer_spec *layer)
{
    struct layer_order order = order_of(layer);
    return order.n_single + order.n_per_expert * layer->experts.n;
}

struct range tensors_of_layer(const struct model_config *config, int32_t layer)
{
    return (struct range){1 + (layer > 0 ? config->layer_ends[layer - 1] : 0),
                          1 + config->layer_ends[layer]};
}

static int32_t final_norm_index(const struct model_config *config)
{
    return tensors_of_layer(config, config->n_layers - 1).end;
}

int32_t tensor_count(const struct model_config *config)
{
    return final_norm_index(config) + (config->tied_head ? 1 : 2);
}

static struct tensor_spec spell_out(const struct model_config *config, enum tensor_role role,
                                    int32_t layer, int32_t expert, int32_t index)
{
    const struct layer_spec *spec = layer < 0 ? NULL : config_layer(config, layer);
    const struct tensor_rule *rule = spec ? &spec->tensors[role] : &config->ends[role];
    struct tensor_spec t = {.role = role,
                            .layer = layer,
                            .n_rows = axis_size(config, spec, rule->rows),
                            .n_columns = axis_size(config, spec, rule->columns),
                            .expert = expert,
                            .n_copies = count_copies(spec, rule),
                            .axis = rule->rows,
                            .index = index};
    const char *star = strchr(rule->name, '*');
    int n = spec ? snprintf(t.name, sizeof t.name, "model.layers.%d.", layer) : 0;
    if (star)
        snprintf(t.name + n, sizeof t.name - (size_t)n, "%.*s%d%s", (int)(star - rule->name),
                 rule->name, expert, star + 1);
    else
        snprintf(t.name + n, sizeof t.name - (size_t)n, "%s", rule->name);
    return t;
}

struct tensor_spec tensor_of_expert(const struct model_config *config, enum tensor_role role,
                                    int32_t layer, int32_t expert)
{
    if (role == ROLE_EMBEDDING || (role == ROLE_HEAD && config->tied_head))
        return tensor_at(config, 0);
    if (role == ROLE_FINAL_NORM || role == ROLE_HEAD)
        return tensor_at(config, final_norm_index(config) + (role == ROLE_HEAD));
    assert(layer_has(config_layer(config, layer), role));
    struct layer_order order = order_of(config_layer(config, layer));
    int32_t index = tensors_of_layer(config, layer).begin + expert * order.n_per_expert;
    for (int32_t at = 0; order.roles[at] != role; at++)
        index++;
    return spell_out(config, role, layer, expert, index);
}

struct tensor_spec tensor_at(const struct model_config *config, int32_t index)
{
    assert(index >= 0 && index < tensor_count(config));
    if (index == 0)
        return spell_out(config, ROLE_EMBEDDING, -1, 0, index);
    if (index >= final_norm_index(config))
        return spell_out(config, index == final_norm_index(config) ? ROLE_FINAL_NORM : ROLE_HEAD,
                         -1, 0, index);
    int32_t layer = 0;
    for (int32_t last = config->n_layers - 1; layer < last;) {
        int32_t middle = (layer + last) / 2;
        if (index < tensors_of_layer(config, middle).end)
            last = middle;
        else
            layer = middle + 1;
    }
    struct layer_order order = order_of(config_layer(config, layer));
    int32_t at = index - tensors_of_layer(config, layer).begin;
    int32_t expert =
        at < order.n_single ? 0 : (at - order.n_single) / max_i32(order.n_per_expert, 1);
    return spell_out(config, order.roles[at - expert * order.n_per_expert], layer, expert, index);
}

struct range tensor_tiles(const struct tensor_spec *tensor)
{
    return tiles_covering((struct range){0, tensor->n_columns > 0 ? tensor->n_rows : 1});
}
