#include "tests/gpusim/driver/module.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "tests/gpusim/driver/capture.h"
#include "tests/gpusim/driver/context.h"
#include "tests/gpusim/driver/device.h"
#include "tests/gpusim/driver/image.h"
#include "tests/gpusim/driver/settings.h"

struct module {
    struct ptx_module *ptx;
    int arch;
    struct function *functions; /* those asked for so far */
};

static void close_module(void *object)
{
    struct module *module = object;
    for (struct function *function = module->functions, *next; function; function = next) {
        next = function->next;
        handle_close(function->handle);
        free(function->name);
        free(function);
    }
    ptx_close(module->ptx);
    free(module);
}

static const struct handle_type module_type = {"module", close_module};
const struct handle_type function_type = {"function"};

static CUresult load(struct call *call, CUmodule *out, const void *image)
{
    struct ptx_text text;
    struct ptx_module *ptx = NULL;
    struct error err;
    if (!call_needs_context(call) || !call_needs(call, out) || !call_needs(call, image) ||
        !captures_allow_unsafe(call) || !image_find_ptx(&text, call, image))
        return call->result;
    if (!ptx_open(&ptx, text.text, text.n, &err)) {
        call_violation(call, CUDA_ERROR_INVALID_PTX, "module", "%s", err.message);
        return call->result;
    }
    struct module *module = memory_zeroed(1, sizeof *module);
    *module = (struct module){.ptx = ptx, .arch = text.arch};
    *out = handle_open(&module_type, call->context, module);
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    DRIVER_CALL(call);
    return load(&call, module, image);
}

CUresult cuModuleLoadFatBinary(CUmodule *module, const void *fatCubin)
{
    DRIVER_CALL(call);
    return load(&call, module, fatCubin);
}

/* Like cuMemFree, the real call waits for the device. */
CUresult cuModuleUnload(CUmodule hmod)
{
    DRIVER_CALL(call);
    if (call_needs_context(&call) && captures_allow_unsafe(&call) && context_drain(&call) &&
        handle_find(&call, &module_type, hmod))
        handle_close(hmod);
    return call.result;
}

static struct function *add_function(struct module *module, struct context *context,
                                     struct ptx_kernel *kernel, const char *name)
{
    const struct ptx_signature *signature = ptx_signature_of(kernel);
    struct function *function = memory_zeroed(1, sizeof *function);
    *function = (struct function){
        .next = module->functions,
        .handle = handle_open(&function_type, context, function),
        .name = string_copy(name),
        .kernel = kernel,
        .arch = module->arch,
        .max_threads = signature->max_threads ? signature->max_threads : MAX_BLOCK_THREADS,
        .max_dynamic_shared_bytes = DEFAULT_SHARED_BYTES - signature->static_shared_bytes};
    return module->functions = function;
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name)
{
    DRIVER_CALL(call);
    struct module *module = NULL;
    if (!call_needs_context(&call) || !call_needs(&call, hfunc) || !call_needs(&call, name) ||
        !(module = handle_find(&call, &module_type, hmod)))
        return call.result;
    struct ptx_kernel *kernel = ptx_find_kernel(module->ptx, name);
    if (!kernel)
        return CUDA_ERROR_NOT_FOUND;
    struct function *function = module->functions;
    while (function && function->kernel != kernel)
        function = function->next;
    *hfunc = (function ? function : add_function(module, call.context, kernel, name))->handle;
    return CUDA_SUCCESS;
}

/* Registers and local memory are settled by ptxas, so the PTX cannot answer for them. */
CUresult cuFuncGetAttribute(int *pi, CUfunction_attribute attrib, CUfunction hfunc)
{
    DRIVER_CALL(call);
    const struct function *function = NULL;
    if (!call_needs_context(&call) || !call_needs(&call, pi) ||
        !(function = handle_find(&call, &function_type, hfunc)))
        return call.result;
    if (attrib == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)
        *pi = (int)function->max_threads;
    else if (attrib == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)
        *pi = (int)ptx_signature_of(function->kernel)->static_shared_bytes;
    else if (attrib == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
        *pi = (int)function->max_dynamic_shared_bytes;
    else if (attrib == CU_FUNC_ATTRIBUTE_PTX_VERSION)
        *pi = function->arch;
    else if (attrib == CU_FUNC_ATTRIBUTE_BINARY_VERSION)
        *pi = settings.card->arch;
    else
        call_violation(&call, CUDA_ERROR_INVALID_VALUE, "unsupported",
                       "attribute %d is not simulated", attrib);
    return call.result;
}

static void allow_dynamic_shared(struct call *call, struct function *function, int bytes)
{
    int fixed = (int)ptx_signature_of(function->kernel)->static_shared_bytes;
    if (bytes >= 0 && bytes <= settings.card->max_shared_bytes - fixed)
        function->max_dynamic_shared_bytes = bytes;
    else
        call_violation(call, CUDA_ERROR_INVALID_VALUE, "launch",
                       "%s cannot have %d dynamic and %d static bytes of shared memory; the "
                       "device's limit is %d",
                       function->name, bytes, fixed, settings.card->max_shared_bytes);
}

CUresult cuFuncSetAttribute(CUfunction hfunc, CUfunction_attribute attrib, int value)
{
    DRIVER_CALL(call);
    struct function *function = NULL;
    if (!call_needs_context(&call) || !(function = handle_find(&call, &function_type, hfunc)))
        return call.result;
    bool is_hint = attrib == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT &&
                   value >= CU_SHAREDMEM_CARVEOUT_DEFAULT && value <= 100;
    if (attrib == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
        allow_dynamic_shared(&call, function, value);
    else if (!is_hint)
        call_violation(&call, CUDA_ERROR_INVALID_VALUE, "argument",
                       "attribute %d cannot be set to %d", attrib, value);
    return call.result;
}
