#include "kernels/cuda/module.h"

#include <stdlib.h>

#include "base/embed.h"
#include "base/memory.h"
#include "kernels/cuda/launch.h"

EMBED_FILE(cuda_fat_binary, FAT_BINARY_PATH);

static bool load(struct module *module, struct error *err)
{
    CUmodule handle = NULL;
    CUresult result = cuda_driver.cuModuleLoadData(&handle, cuda_fat_binary);
    if (cuda_succeeded(result, "cuModuleLoadData", err)) {
        module->handle = handle;
        return true;
    }
    if (result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION || result == CUDA_ERROR_NO_BINARY_FOR_GPU ||
        result == CUDA_ERROR_JIT_COMPILER_NOT_FOUND)
        error_advise(err,
                     "this build has no machine code for the GPU, and the driver cannot compile "
                     "the PTX of CUDA %d.%d; update the driver, or see TRELLIS_CUDA_ARCHS",
                     CUDA_VERSION / 1000, CUDA_VERSION % 1000 / 10);
    return false;
}

/* The driver loads a kernel when it is first asked for, and may wait for the whole GPU to do so.
 * Behind a collective that could be for ever, so all are asked for now. */
static bool find_kernel(struct module *module, int32_t kernel, int block_bytes, struct error *err)
{
    CUfunction *function = &module->kernels[kernel];
    int static_bytes = 0;
    bool ok =
        CUDA_CALL(err, cuModuleGetFunction, function, module->handle, kernel_name(kernel)) &&
        CUDA_CALL(err, cuFuncGetAttribute, &static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
                  *function) &&
        CUDA_CALL(err, cuFuncSetAttribute, *function,
                  CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, block_bytes - static_bytes);
    return ok || error_prefix(err, "kernel %s", kernel_name(kernel));
}

bool module_open(struct module *module, int32_t block_bytes, struct error *err)
{
    int32_t n_kernels = 0;
    while (kernel_name(n_kernels))
        n_kernels++;
    *module = (struct module){.kernels = memory_zeroed((size_t)n_kernels, sizeof(CUfunction))};
    bool ok = load(module, err);
    for (int32_t kernel = 0; ok && kernel < n_kernels; kernel++)
        ok = find_kernel(module, kernel, block_bytes, err);
    return ok;
}

void module_close(struct module *module)
{
    if (module->handle)
        cuda_driver.cuModuleUnload(module->handle);
    free(module->kernels);
    *module = (struct module){0};
}
