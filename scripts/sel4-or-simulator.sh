#!/bin/sh
# Runs a demo or `make test` on seL4 where it can, and else on the simulator, saying so last.
# With REQUIRE_SEL4=1 there is no falling back.
set -eu

goal=$1

run_on() {
    untestable=$([ "$goal" != test ] || scripts/untestable.sh "$1")
    make "$goal-$1" SKIP="$(echo "$untestable" | cut -d' ' -f1 | tr '\n' ' ')"
}

not_run() {
    [ "$goal" = test ] || return 0
    [ -n "${HYDRA_VECTORS:-}" ] ||
        echo "NOT RUN: the published known-answer tests. Set HYDRA_VECTORS (see docs/design/testing.md)."
    command -v shellcheck >/dev/null || echo "NOT RUN: shellcheck, which is not installed."
    [ -x "$CHECKERS/node_modules/.bin/tsc" ] || echo "NOT RUN: ESLint and TypeScript. Run make checkers."
    HYDRA_OFFLINE=1 scripts/setup.sh target >/dev/null ||
        echo "NOT RUN: clippy for $ARCHITECTURE, for want of the Rust target."
    echo "$untestable" | sed -n 's/^\([^ ]*\) /NOT RUN: the tests with \1 in their names: /p'
}

# A part of the seL4 tests on the second architecture. It says last what it left out.
test_second_board() {
    [ "$goal" = test ] && [ "$BOARD" != "$SECOND_BOARD" ] && [ -z "${ONLY:-}" ] || return 0
    set -- env -u CROSS -u U_BOOT make BOARD="$SECOND_BOARD"
    if "$@" can-run; then
        "$@" test-board ONLY="$SECOND_TESTS"
    else
        echo "NOT RUN: the tests on $SECOND_BOARD."
        [ "${REQUIRE_SEL4:-0}" = 0 ]
    fi
}

if advice=$(scripts/setup.sh run); then
    run_on sel4
    test_second_board
    not_run
    echo "The $goal ran on seL4, in QEMU."
elif [ "${REQUIRE_SEL4:-0}" != 0 ]; then
    printf 'REQUIRE_SEL4 is set, so the %s stops here.\n%s\n' "$goal" "$advice" >&2
    exit 1
else
    printf '%s\nGoing on with the simulator.\n\n' "$advice"
    export HYDRA_OFFLINE=1
    run_on simulator
    echo
    not_run
    printf 'The %s ran on the SIMULATOR only, which proves nothing about isolation.\n%s\n' \
        "$goal" "$advice"
fi
