#!/bin/sh
# Sees to it that the tests find a redis-server: on PATH, or else conda-forge's in .tools/redis.
set -u

if command -v redis-server >/dev/null || [ -x .tools/redis/bin/redis-server ]; then
    exit 0
fi
for installer in micromamba mamba conda; do
    if command -v "$installer" >/dev/null; then
        echo "Installing redis-server from conda-forge into .tools/redis, with $installer"
        "$installer" create --yes --quiet --prefix "$PWD/.tools/redis" \
            --override-channels --channel conda-forge "redis-server>=7" && exit 0
    fi
done
cat >&2 <<'END'
!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!
There is no redis-server, so EVERY TEST THAT NEEDS REDIS WILL BE SKIPPED.
Install Redis 7 or later (apt-get install redis-server, brew install redis),
or micromamba, mamba or conda, with which make installs it for you.
!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!
END
