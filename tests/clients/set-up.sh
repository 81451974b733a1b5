#!/bin/sh
# Usage: set-up.sh PYTHON. Puts the client packages in .tools/clients, unless they are there.
# A copy of each list of pins, made once its install has succeeded, says what a folder holds.
set -eu

here=tests/clients
tools=.tools/clients

if ! cmp -s $here/requirements.txt $tools/python/installed; then
    echo "Installing the Python clients into $tools/python"
    "$1" -m venv --clear $tools/python
    $tools/python/bin/python -m pip install --quiet --disable-pip-version-check \
        --requirement $here/requirements.txt
    cp $here/requirements.txt $tools/python/installed
fi

for set in npm-latest npm-previous; do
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
