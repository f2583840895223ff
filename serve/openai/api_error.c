#include "serve/openai/api_error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/json.h"

bool api_blame(struct api_failure *failure, const char *param)
{
    snprintf(failure->param, sizeof failure->param, "%s", param);
    return false;
}

json_t *api_failure_json(const struct api_failure *failure)
{
    int status = failure->status;
    const char *message = failure->cause.message, *param = failure->param;
    const char *type = status >= 500   ? "server_error"
                       : status == 429 ? "rate_limit_error"
                       : status == 401 ? "authentication_error"
                                       : "invalid_request_error";
    const char *usual_code = status == 429   ? "rate_limit_exceeded"
                             : status == 401 ? "invalid_api_key"
                                             : NULL;
    return json_pack("{s:{s:o, s:s, s:o, s:s?}}", "error", "message",
                     json_text(message, strlen(message)), "type", type, "param",
                     *param ? json_text(param, strlen(param)) : json_null(), "code",
                     failure->code ? failure->code : usual_code);
}

json_t *api_error(int status, const char *format, ...)
{
    struct api_failure failure = {status};
    va_list args;
    va_start(args, format);
    vsnprintf(failure.cause.message, sizeof failure.cause.message, format, args);
    va_end(args);
    return api_failure_json(&failure);
}
