from contextlib import nullcontext

PLANTS = {}


def planted(name):
    return nullcontext()
