# shellcheck shell=bash
# Gets llguidance, the grammar engine, into build/llguidance. Sourced by scripts/setup, after
# common.sh.
#
# Its makers publish it compiled only as a Python module, which also exports the whole C API. That
# module does not load until Python's symbols are defined, although the C API uses none of them. So
# libllguidance.so is a tiny library of ours, which defines them as traps and depends on the module.

llguidance=${root:?}/build/llguidance
llguidance_pins=$root/scripts/llguidance-requirements.txt

has_llguidance() {
    cmp -s "$llguidance_pins" "$llguidance/pins"
}

has_pip() {
    python3 -m pip --version >/dev/null 2>&1
}

# Leaves the module and its licence in the folder `draft`. The module will never run under this
# machine's Python, so pip is told to ignore that Python's version.
download_llguidance() {
    PIP_REQUIRE_VIRTUALENV=false python3 -m pip download --quiet --disable-pip-version-check \
        --retries 1 --no-deps --only-binary :all: --python-version 3.12 \
        --platform "manylinux_2_31_$(uname -m)" --require-hashes --requirement "$llguidance_pins" \
        --dest "$work"
    python3 -m zipfile --extract "$work"/llguidance-*.whl "$work/wheel"
    cp "$work/wheel/llguidance/_lib.abi3.so" "$draft/llguidance-module.so"
    cp "$work"/wheel/llguidance-*.dist-info/licenses/LICENSE "$draft"
}

print_traps() {
    cat <<'END'
#include <stdio.h>
#include <stdlib.h>
#define TRAP(name) void name(void) { fputs("llguidance called " #name "\n", stderr); abort(); }
END
    nm --dynamic --undefined-only "$draft/llguidance-module.so" |
        sed -n 's/^ *U \(_\{0,1\}Py[A-Za-z0-9_]*\)$/TRAP(\1)/p'
}

# The trial program fails with the loader's reason if the C library is too old for the module.
link_llguidance() {
    local cc
    read -ra cc <<<"${CC:-cc}"
    print_traps >"$work/traps.c"
    # shellcheck disable=SC2016 # the loader expands it
    "${cc[@]}" -shared -fPIC -s -o "$draft/libllguidance.so" "$work/traps.c" -L"$draft" \
        -Wl,--no-as-needed -l:llguidance-module.so -Wl,-rpath,'$ORIGIN'
    cat >"$work/trial.c" <<'END'
#include <dlfcn.h>
#include <stdio.h>
int main(void)
{
    void *library = dlopen("./libllguidance.so", RTLD_NOW | RTLD_LOCAL);
    if (library && dlsym(library, "llg_get_version"))
        return 0;
    fprintf(stderr, "%s\n", dlerror());
    return 1;
}
END
    "${cc[@]}" -o "$work/trial" "$work/trial.c" -ldl
    (cd "$draft" && ../trial)
}

# The folder appears whole or not at all. Call it under `set -e`, in a subshell.
get_llguidance() {
    has_pip || die "python3 has no pip"
    say "getting llguidance into $llguidance"
    # After `sudo scripts/setup`, the checkout's owner must still be able to build.
    if [[ ! -d $root/build ]]; then
        mkdir "$root/build"
        ((EUID != 0)) || chown --reference="$root" "$root/build"
    fi
    work=$(mktemp -d "$llguidance.XXXXXX")
    trap 'rm -rf -- "$work"' EXIT
    draft=$work/draft
    mkdir "$draft"
    download_llguidance
    link_llguidance
    cp "$llguidance_pins" "$draft/pins"
    chmod -R u=rwX,go=rX "$draft"
    ((EUID != 0)) || chown -R --reference="$root" "$draft"
    rm -rf -- "$llguidance"
    mv -T -- "$draft" "$llguidance"
}
