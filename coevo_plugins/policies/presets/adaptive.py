"""The default policy, `adaptive`. It makes extra model calls only where past results show that they help."""

from coevo_plugins import Policy
from coevo_plugins.policies.common.discovery import TypeDiscovery
from coevo_plugins.policies.common.proof import Proof
from coevo_plugins.policies.common.wording import Wording
from coevo_plugins.policies.examples.conflicts import Conflicts
from coevo_plugins.policies.examples.examples import Examples
from coevo_plugins.policies.examples.expiry import Expiry
from coevo_plugins.policies.examples.focus import Focus
from coevo_plugins.policies.examples.pins import Pins
from coevo_plugins.policies.examples.retrieval import Retrieval
from coevo_plugins.policies.examples.withholding import Withholding
from coevo_plugins.policies.presets.gate import DefaultGate
from coevo_plugins.policies.profiles.growth import Growth
from coevo_plugins.policies.profiles.specialists import Specialists
from coevo_plugins.policies.profiles.twins import Twins
from coevo_plugins.policies.rules.comments import Comments
from coevo_plugins.policies.rules.route import Rivals, Routing
from coevo_plugins.policies.rules.rulebook import Rulebook
from coevo_plugins.policies.rules.share import Sharing
from coevo_plugins.policies.rules.teammates import Teammates
from coevo_plugins.policies.rules.tuning import Tuning
from coevo_plugins.policies.rules.write import CoDream
from coevo_plugins.policies.teams.blame import Blaming
from coevo_plugins.policies.teams.credit import MemberCredit
from coevo_plugins.policies.teams.escalation import Escalation
from coevo_plugins.policies.teams.retry import Retry
from coevo_plugins.policies.teams.selector import Thompson
from coevo_plugins.policies.teams.speakers import Speakers
from coevo_plugins.policies.teams.structures import Structures
from coevo_plugins.policies.tools.errors import ToolErrors

POLICY = Policy(
    name="adaptive",
    plugins=(
        TypeDiscovery(),
        Proof(),
        Retry(),
        Escalation(),
        Thompson(),
        Structures(),
        Retrieval(lessons=0),
        Rulebook(),
        Comments(),
        Pins(),
        Expiry(),
        Speakers(),
        Blaming(),
        MemberCredit(),
        Examples(),
        Focus(),
        Withholding(),
        Conflicts(),
        Wording(),
        Rivals(),
        DefaultGate(),
        Tuning(),
        CoDream(),
        Teammates(),
        ToolErrors(),
        Sharing(),
        Routing(),
        Specialists(),
        Twins(),
        Growth(),
    ),
)
