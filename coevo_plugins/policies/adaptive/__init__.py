"""The default policy, `adaptive`. It makes extra model calls only where past results show that they help."""

from coevo_plugins import Policy
from coevo_plugins.policies.adaptive.blame import Blaming
from coevo_plugins.policies.adaptive.comments import Comments
from coevo_plugins.policies.adaptive.conflicts import Conflicts
from coevo_plugins.policies.adaptive.credit import MemberCredit
from coevo_plugins.policies.adaptive.escalation import Escalation
from coevo_plugins.policies.adaptive.examples import Examples
from coevo_plugins.policies.adaptive.expiry import Expiry
from coevo_plugins.policies.adaptive.focus import Focus
from coevo_plugins.policies.adaptive.growth import Growth
from coevo_plugins.policies.adaptive.proof import Proof
from coevo_plugins.policies.adaptive.rules.codream import CoDream
from coevo_plugins.policies.adaptive.rules.replay import Replay
from coevo_plugins.policies.adaptive.rules.rivals import Rivals
from coevo_plugins.policies.adaptive.rules.routing import Routing
from coevo_plugins.policies.adaptive.rules.rulebook import RetrievalBesideRules, Rulebook
from coevo_plugins.policies.adaptive.rules.sharing.proposals import Sharing
from coevo_plugins.policies.adaptive.rules.trials import Trials
from coevo_plugins.policies.adaptive.rules.tuning import Tuning
from coevo_plugins.policies.adaptive.selector import Thompson
from coevo_plugins.policies.adaptive.specialists import Specialists
from coevo_plugins.policies.adaptive.twins import Twins
from coevo_plugins.policies.adaptive.withholding import Withholding
from coevo_plugins.policies.common.discovery import TypeDiscovery
from coevo_plugins.policies.common.pins import Pins
from coevo_plugins.policies.common.structures import Structures
from coevo_plugins.policies.common.wording import Wording

POLICY = Policy(
    name="adaptive",
    plugins=(
        TypeDiscovery(),
        Proof(),
        Escalation(),
        Thompson(),
        Structures(),
        RetrievalBesideRules(),
        Rulebook(),
        Comments(),
        Pins(),
        Expiry(),
        Blaming(),
        MemberCredit(),
        Examples(),
        Focus(),
        Withholding(),
        Conflicts(),
        Wording(),
        Rivals(),
        Replay(),
        Trials(),
        Tuning(),
        CoDream(),
        Sharing(),
        Routing(),
        Specialists(),
        Twins(),
        Growth(),
    ),
)
