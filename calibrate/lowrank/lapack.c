#include "calibrate/lowrank/lapack.h"

#include <stdlib.h>

#include "base/library.h"

#define FIND(field, function) library_find(&lapack.field, library, SYMBOL_OF(function))

struct lapack lapack;

/* Some systems keep CBLAS in the BLAS that LAPACKE loads, and some keep all of it in OpenBLAS. */
bool lapack_open(struct error *err)
{
    setenv("OPENBLAS_NUM_THREADS", "1", 1);
    setenv("OMP_NUM_THREADS", "1", 1);
    const char *const names[] = {"liblapacke.so.3", "libopenblas.so.0", NULL};
    for (const char *const *name = names; *name; name++) {
        void *library = dlopen(*name, RTLD_NOW | RTLD_LOCAL);
        if (library && FIND(sgemm, cblas_sgemm) && FIND(dsyrk, cblas_dsyrk) &&
            FIND(dtrmm, cblas_dtrmm) && FIND(dtrsm, cblas_dtrsm) && FIND(dpotrf, LAPACKE_dpotrf) &&
            FIND(dsygst, LAPACKE_dsygst) && FIND(dsyevd, LAPACKE_dsyevd))
            return true;
        if (name == names)
            error_input(err,
                        "low-rank calibration needs LAPACKE and CBLAS: %s; install liblapacke and "
                        "libopenblas0, as scripts/setup does",
                        dlerror());
    }
    return false;
}
