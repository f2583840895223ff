#include "base/cuda_driver.h"

#include "base/library.h"

struct cuda_driver cuda_driver;

bool cuda_succeeded(CUresult result, const char *function, struct error *err)
{
    if (result == CUDA_SUCCESS)
        return true;
    const char *name = NULL, *text = NULL;
    cuda_driver.cuGetErrorName(result, &name);
    cuda_driver.cuGetErrorString(result, &text);
    error_fill(err, result == CUDA_ERROR_OUT_OF_MEMORY ? ERROR_INPUT : ERROR_RUNTIME,
               "%s failed: %s (%s, %d)", function, text ? text : "no description",
               name ? name : "unknown error", (int)result);
    return false;
}

/* Returns the first function that the library lacks, or NULL. */
static const char *find_functions(void *library)
{
    const char *missing = NULL;
#define FIND(function)                                                                             \
    if (!library_find(&cuda_driver.function, library, SYMBOL_OF(function)) && !missing &&          \
        !(strcmp(#function, "cuEventElapsedTime") == 0 &&                                          \
          library_find(&cuda_driver.function, library, #function)))                                \
        missing = SYMBOL_OF(function);
    /* Headers from 12.8 on rename cuEventElapsedTime, with the same signature. */
    CUDA_FUNCTIONS(FIND)
#undef FIND
    return missing;
}

static bool start(bool *is_absent, struct error *err)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    *is_absent = !library;
    if (!library)
        return error_input(err, "there is no NVIDIA driver (%s)", dlerror());
    const char *missing = find_functions(library);
    int version = 0;
    CUresult result =
        cuda_driver.cuDriverGetVersion ? cuda_driver.cuDriverGetVersion(&version) : CUDA_SUCCESS;
    *is_absent = result == CUDA_ERROR_STUB_LIBRARY;
    if (*is_absent)
        return error_input(err, "there is no NVIDIA driver (libcuda.so.1 is the toolkit's stub; "
                                "take its folder out of LD_LIBRARY_PATH)");
    /* Machine code runs on any driver of the toolkit's major version. */
    if (version / 1000 < CUDA_VERSION / 1000)
        return error_input(
            err,
            "the NVIDIA driver is too old: it runs CUDA %d.%d, and this build needs "
            "%d.0; update the driver, or build with an older toolkit (12.0 or later)",
            version / 1000, version % 1000 / 10, CUDA_VERSION / 1000);
    if (missing)
        return error_input(err, "the NVIDIA driver lacks %s; update it", missing);
    result = cuda_driver.cuInit(0);
    *is_absent = result == CUDA_ERROR_NO_DEVICE;
    if (*is_absent)
        return error_input(err, "no GPU is visible (see CUDA_VISIBLE_DEVICES and nvidia-smi)");
    return cuda_succeeded(result, "cuInit", err);
}

bool cuda_driver_start(bool *is_absent, struct error *err)
{
    static struct {
        bool tried, ok, is_absent;
        struct error error;
    } first;
    if (!first.tried)
        first.ok = start(&first.is_absent, &first.error);
    first.tried = true;
    *is_absent = first.is_absent;
    if (!first.ok)
        *err = first.error;
    return first.ok;
}
