#!/bin/sh
# The default store is a file, which would vanish with the container.
set -eu
case "${REJOINDER_STORE:-}" in
*[![:space:]]*) exec rejoinder "$@" ;;
esac
echo "REJOINDER_STORE is not set. Give it a Redis URL, or sqlite:////PATH on a volume." >&2
exit 2
