# shellcheck shell=bash
# Reads the lines that tests print about their cases, which tests/register.cmake describes.

# Arguments: those of the script, which must be one CTest log (Testing/Temporary/LastTest.log).
# Prints each such line with the name of its test as a first field.
read_outcomes() {
    [[ $# == 1 && -f $1 ]] || usage_error "expected the path of one CTest log, but got '$*'"
    LC_ALL=C awk '/^[0-9]+\/[0-9]+ Test: / { test = $3 }
        /^(PASSED|SKIPPED|XFAILED)\t/ { print test "\t" $0 }' <"$1" | LC_ALL=C sort -s -k 1,1
}
