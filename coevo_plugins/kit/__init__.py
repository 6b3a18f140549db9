"""The parts of an integration that don't depend on its framework. See "Writing an adapter" in the docs."""

from coevo_plugins.kit.chat.adapter import ChatAdapter, ChatRehearser
from coevo_plugins.kit.chat.requests import ChatRequest, apart
from coevo_plugins.kit.chat.runs import ChatRun
from coevo_plugins.kit.chat.turns import ChatTurn
from coevo_plugins.kit.conversations import MessageForm
from coevo_plugins.kit.feedback import (
    FeedbackArguments,
    WithdrawalArguments,
    Wrapper,
    attach_episode,
    feedback_method,
    find_episode,
)
from coevo_plugins.kit.options import Options, connect, members_of, replay_settings, unshaped, without_provider_tools
from coevo_plugins.kit.runs import OpenTurn, RunLog, never_failing, warn
from coevo_plugins.kit.scopes import ModelsByScope, keep_tags, relay, relay_async
from coevo_plugins.records.checks import CheckFilter
from coevo_plugins.records.faults import is_cut_short
from coevo_plugins.records.task import current_tags
from coevo_plugins.records.thinking import without_thinking

__all__ = [
    "ChatAdapter",
    "ChatRehearser",
    "ChatRequest",
    "ChatRun",
    "ChatTurn",
    "CheckFilter",
    "FeedbackArguments",
    "MessageForm",
    "ModelsByScope",
    "OpenTurn",
    "Options",
    "RunLog",
    "WithdrawalArguments",
    "Wrapper",
    "apart",
    "attach_episode",
    "connect",
    "current_tags",
    "feedback_method",
    "find_episode",
    "is_cut_short",
    "keep_tags",
    "members_of",
    "never_failing",
    "relay",
    "relay_async",
    "replay_settings",
    "unshaped",
    "warn",
    "without_provider_tools",
    "without_thinking",
]
