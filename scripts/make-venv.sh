#!/bin/sh
# Usage: make-venv.sh FOLDER. Makes an environment with $PYTHON, or the first Python that will do.
set -eu

suitable() {
    "$1" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null
}

if [ -n "${PYTHON:-}" ]; then
    set -- "$1" "$PYTHON"
else
    set -- "$1" python3 python3.14 python3.13 python3.12 python3.11 python
fi
folder=$1
shift
for python in "$@"; do
    if suitable "$python"; then
        echo "Making $folder with $("$python" --version)"
        exec "$python" -m venv --without-pip "$folder"
    fi
done
echo "Rejoinder needs Python 3.11 or later with its venv module (on Debian, python3-venv)." >&2
echo "Tried: $*. Install one, or name it: make PYTHON=/path/to/python" >&2
exit 1
