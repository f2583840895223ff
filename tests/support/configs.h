/* Model descriptions for tests, from members of config.json in which ' stands for ". */
#ifndef TRELLIS_TESTS_SUPPORT_CONFIGS_H
#define TRELLIS_TESTS_SUPPORT_CONFIGS_H

#include <stdio.h>
#include <string.h>

#include "arch/config.h"
#include "base/json.h"
#include "tests/support/check.h"

static inline json_t *from_quotes(const char *members)
{
    char text[1024];
    snprintf(text, sizeof text, "{%s}", members);
    for (char *quote; (quote = strchr(text, '\''));)
        *quote = '"';
    json_t *json = NULL;
    struct error err;
    REQUIRE_OK(json_parse(&json, text, strlen(text), "test", &err), &err);
    return json;
}

/* The members of `changes` replace those of `base`. */
static inline bool parse_changed(struct model_config *config, const char *base, const char *changes,
                                 struct error *err)
{
    json_t *json = from_quotes(base), *changed = from_quotes(changes);
    json_object_update(json, changed);
    bool ok = config_parse(config, json, err);
    json_decref(changed);
    json_decref(json);
    return ok;
}

static inline struct model_config config_changed(const char *base, const char *changes)
{
    struct model_config config;
    struct error err;
    REQUIRE_OK(parse_changed(&config, base, changes, &err), &err);
    return config;
}

#endif
