#!/bin/sh
# Usage: set-up.sh PYTHON. Puts the client packages in .tools/clients, unless they are there.
# A copy of each list of pins, made once its install has succeeded, says what a folder holds.
set -eu

here=tests/clients
tools=.tools/clients

for pair in python:requirements.txt programs:programs.txt; do
    set=${pair%:*} pins=$here/${pair#*:}
    cmp -s $pins $tools/$set/installed && continue
    echo "Installing the Python clients into $tools/$set"
    "$1" -m venv --clear $tools/$set
    $tools/$set/bin/python -m pip install --quiet --disable-pip-version-check \
        --no-deps --no-compile --requirement $pins
    cp $pins $tools/$set/installed
done

for set in npm-latest npm-previous npm-programs; do
    cmp -s $here/$set/package.json $tools/$set/installed && continue
    command -v npm >/dev/null || {
        echo "The npm clients need Node.js 20 or later, with npm, on PATH." >&2
        exit 1
    }
    echo "Installing the npm clients into $tools/$set"
    rm -rf "${tools:?}/$set"
    mkdir -p $tools/$set
    cp $here/$set/package.json $tools/$set
    npm install --prefix $tools/$set --ignore-scripts --no-package-lock \
        --no-audit --no-fund --no-update-notifier --loglevel=error
    cp $here/$set/package.json $tools/$set/installed
done
