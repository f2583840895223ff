# shellcheck shell=bash
# What the shell scripts share. Sourced, never run.

root=$(cd -- "$(dirname -- "${BASH_SOURCE[0]}")/../.." && pwd -P)

say() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
}

die() {
    say "$@"
    exit 1
}

usage_error() {
    say "$1; see $0 --help"
    exit 2
}

# The help is the comment that opens the script.
print_help() {
    sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
}

# Quotes a word for the shell only when it needs it, so that printed commands stay readable.
quoted() {
    if [[ $1 =~ ^[A-Za-z0-9_./:=,+@-]+$ ]]; then
        printf '%s' "$1"
    else
        printf "'%s'" "${1//\'/\'\\\'\'}"
    fi
}

# Prints a command in a form that can be pasted, then runs it.
show_and_run() {
    local word line='$'
    for word in "$@"; do
        line+=" $(quoted "$word")"
    done
    printf '%s\n' "$line" >&2
    "$@"
}

# Linker scripts, pkg-config files and Open MPI's wrappers all split paths at spaces.
is_plain_path() {
    [[ $1 =~ ^/[A-Za-z0-9_./+@-]+$ ]]
}

# Where scripts/setup unpacks packages for a user who cannot install them.
if [[ -n ${TRELLIS_PACKAGES:-} ]]; then
    private_packages=$(realpath -m -- "$TRELLIS_PACKAGES")
elif is_plain_path "$root"; then
    private_packages=$root/build/packages
else
    private_packages=${XDG_CACHE_HOME:-${HOME:-}/.cache}/trellis-dist/packages
fi

# Makes any unpacked packages usable in this shell.
use_private_packages() {
    if [[ -f $private_packages/activate ]]; then
        # shellcheck source=/dev/null
        source "$private_packages/activate"
    fi
}

# Runs scripts/setup for the given groups, and uses what it unpacks.
set_up() {
    "$root/scripts/setup" "$@"
    use_private_packages
}

# Prints the project's files that pass the given find(1) tests, relative to the current folder and
# ended by NULs. Build folders are known by their CMake cache, whatever they are called.
find_sources() {
    find . -mindepth 1 -type d \( -path ./build -o -path './build-*' -o \
        \( -name '.*' ! -name .ci \) -o -exec test -e '{}/CMakeCache.txt' \; \) -prune -o \
        -type f \( "$@" \) -printf '%P\0' | sort -z
}

# Arguments: a folder and a requirements file. Does nothing if the folder has those already.
make_venv() {
    local wheels=("$private_packages"/tree/usr/share/python-wheels/pip-*.whl)
    local options=(--clear) pip=(-m pip)
    ! cmp -s "$2" "$1/pins" || return 0
    # venv looks for pip only where root would have installed it, but pip runs from its wheel.
    if [[ -f ${wheels[0]} ]]; then
        options+=(--without-pip)
        pip=("${wheels[0]}/pip")
    fi
    python3 -m venv "${options[@]}" "$1" &&
        "$1/bin/python" "${pip[@]}" install --quiet --requirement "$2" && cp "$2" "$1/pins"
}
