"""Prints docs/reference/settings.md, from the settings themselves."""

from rejoinder.server.cli.flags import default_of
from rejoinder.server.settings import Settings

print("""# Settings

Each setting is a variable (`REJOINDER_LEASE_SECONDS`), a flag of `rejoinder serve`
(`--lease-seconds`) and a keyword of `create_app` (`lease_seconds=`). A flag or keyword wins over
the variable. Keys and secrets have no flag, since anyone on the machine can read a command line.
Lists are separated by commas. `host`, `port`, `workers`, `reload`, `log_level` and
`log_format` matter only to the command line.

| Setting | Default | Meaning |
|---|---|---|""")
for name, field in Settings.model_fields.items():
    default = f"`{default_of(name)}`" if default_of(name) else ""
    meaning = str(field.description).replace("*", r"\*")
    print(f"| `{name}` | {default} | {meaning} |")
print("\n`python scripts/settings_page.py` writes this page.")
