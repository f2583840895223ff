#include "serve/api_error.h"

#include <string.h>

#include "base/json.h"

json_t *api_error(int status, const char *message)
{
    const char *type = status >= 500   ? "server_error"
                       : status == 429 ? "rate_limit_error"
                       : status == 401 ? "authentication_error"
                                       : "invalid_request_error";
    return json_pack("{s:{s:o, s:s, s:n, s:i}}", "error", "message",
                     json_text(message, strlen(message)), "type", type, "param", "code", status);
}
