/* Renders templates for a Python test. Each line of standard input is {"template", "vars"}, and
 * each line of output is {"text"} or {"error"}. The clock stands at noon on 26 July 2024. */
#include <stdio.h>
#include <stdlib.h>

#include "base/json.h"
#include "text/jinja/jinja.h"

static json_t *answer(const json_t *request)
{
    struct tm noon = {.tm_year = 124, .tm_mon = 6, .tm_mday = 26, .tm_hour = 12, .tm_isdst = -1};
    const json_t *source = json_object_get(request, "template");
    struct jinja *template = NULL;
    struct jinja_input input = {json_object_get(request, "vars"), mktime(&noon)};
    struct jinja_output output = {0};
    struct error err;
    bool ok = jinja_open(&template, json_string_value(source), json_string_length(source), &err) &&
              jinja_trace(&output, template, &input, &err);
    json_t *reply = ok ? json_pack("{s:o}", "text", json_text(output.text.data, output.text.size))
                       : json_pack("{s:s}", "error", err.message);
    jinja_output_close(&output);
    jinja_close(template);
    return reply;
}

int main(void)
{
    char *line = NULL;
    size_t capacity = 0;
    bool ok = true;
    while (ok && getline(&line, &capacity, stdin) > 0) {
        json_t *request = json_loads(line, JSON_ALLOW_NUL, NULL);
        json_t *reply = request ? answer(request) : NULL;
        ok = reply && json_dumpf(reply, stdout, JSON_ENSURE_ASCII) == 0 && puts("") >= 0;
        json_decref(reply);
        json_decref(request);
    }
    free(line);
    return ok ? 0 : 1;
}
