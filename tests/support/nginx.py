"""The gateway of deploy/nginx.conf, in front of local ports."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from .processes import ROOT, Process, free_port, require_program


class Nginx(Process):
    """Only the addresses and the scratch folder differ from the deployed file.

    `without` names a directive to leave at nginx's default.
    """

    def __init__(self, folder: Path, upstream_ports: Sequence[int], without: str = "") -> None:
        port, file = free_port(), folder / "nginx.conf"
        # Under root the workers would be `nobody`, who cannot enter a test's folder.
        settings = "daemon off; user root;" if os.geteuid() == 0 else "daemon off;"
        program = require_program("nginx")
        super().__init__([program, "-e", "stderr", "-p", folder, "-c", file, "-g", settings], port)
        self.url = f"http://127.0.0.1:{port}"

        def servers(match: re.Match[str]) -> str:
            return "".join(f"server 127.0.0.1:{each}{match[1]}" for each in upstream_ports)

        config = (ROOT / "deploy" / "nginx.conf").read_text()
        for pattern, replacement in [
            (r"/tmp/", f"{folder}/"),
            (r"listen 8080;", f"listen 127.0.0.1:{port};"),
            (r"server replica-1:8000(.*\n)\s*server replica-2:8000\1", servers),
            *([(f"{without} .*;", "")] if without else []),
        ]:
            config, changes = re.subn(pattern, replacement, config)
            assert changes, f"deploy/nginx.conf no longer matches {pattern}"
        folder.mkdir(parents=True, exist_ok=True)
        file.write_text(config)
