"""The built-in policies. They use only the names that any plugin can import."""

from coevo_plugins import Policy, hookimpl
from coevo_plugins.policies import adaptive, evochamber, none, tacomas


@hookimpl
def coevo_register_policies() -> list[Policy]:
    return [adaptive.POLICY, evochamber.POLICY, tacomas.POLICY, none.POLICY]
