#!/bin/sh
# Installs other people's libraries and linters into $CHECKERS, for the tests and `make lint`.
# It needs Python with venv, cargo, Go and npm. What cannot be had is left out, and `make test` says so.
set -u

mkdir -p "$CHECKERS"
failed() { echo "Could not install $1 into $CHECKERS." >&2; }

"$CHECKERS/python/bin/python" -c 'import standardwebhooks, openapi_spec_validator, pycose' 2>/dev/null || {
    "$PYTHON" -m venv "$CHECKERS/python" &&
        "$CHECKERS/python/bin/pip" install --quiet standardwebhooks==1.4.2 openapi-spec-validator==0.9.0 \
            pycose==1.1.0 cbor2==5.6.5
} || failed "the Python libraries"

(cd tests/checkers/ear && go build -buildvcs=false -o "$CHECKERS/ear" .) || failed "Veraison's Go library"

cargo install --quiet --locked --debug --path tests/checkers/ear --root "$CHECKERS" --target-dir "$CHECKERS/target" ||
    failed "Veraison's Rust library"

[ -x "$CHECKERS/node_modules/.bin/tsc" ] ||
    npm install --silent --no-audit --prefix "$CHECKERS" eslint@9 @eslint/js@9 typescript@5 ||
    failed "ESLint and TypeScript"
