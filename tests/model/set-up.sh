#!/bin/sh
# Usage: set-up.sh PYTHON. Puts llama.cpp and a 145 MB model in .tools, unless they are there.
set -eu

if ! command -v llama-server >/dev/null && [ ! -x .tools/llama/bin/llama-server ]; then
    installer=$(command -v micromamba || command -v mamba || command -v conda) || {
        echo "Put llama.cpp's llama-server on PATH, or install micromamba, mamba or conda." >&2
        exit 1
    }
    "$installer" create --yes --quiet --prefix "$PWD/.tools/llama" \
        --override-channels --channel conda-forge 'llama.cpp=*=cpu*'
fi
if [ ! -f .tools/smol.gguf ]; then
    "$1" -m venv .tools/gguf
    .tools/gguf/bin/pip install --quiet --disable-pip-version-check gguf huggingface_hub numpy
    HF_HUB_DISABLE_TELEMETRY=1 .tools/gguf/bin/python tests/model/make_gguf.py .tools/smol.part
    mv .tools/smol.part .tools/smol.gguf
fi
