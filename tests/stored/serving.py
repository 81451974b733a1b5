"""How the stored program is served, when its runs are paused and when they are resumed."""

from pathlib import Path

from tests.support.processes import Server
from tests.support.strict import checked_client

HERE = Path(__file__).parent
KEYS = "shop/customer:customer,shop/m/manager:manager,shop/f/finance:finance,shop:backend"
WEATHER = {"type": "function", "name": "weather", "parameters": {"type": "object"}}


def server(store, effects, **env):
    settings = {
        "REJOINDER_API_KEYS": KEYS,
        "REJOINDER_RETENTION_SECONDS": str(100 * 365 * 86400),
        "REJOINDER_EVENT_LOG_SECONDS": str(100 * 365 * 86400),
    }
    return Server(HERE / "app.py", store=store, env={**settings, "EFFECTS": str(effects), **env})


def client(served, key="customer"):
    return checked_client(f"{served.url}/v1", key)


def answer(call_id, output):
    return [{"type": "function_call_output", "call_id": call_id, "output": output}]
