"""What EVOCHAMBER's mechanisms ask of the model. The paper's own prompts are not used."""

EXPERIENCE = """You have just worked on a task of the type {type}.
{case}

Write two lessons for your own future use, each one sentence that names a concrete thing to do.
One is for tasks of this type, and one holds for any task. Don't mention this task's answer.
Reply with JSON only: {{"type_lesson": "...", "general_lesson": "..."}}"""

CHOOSE_STRUCTURE = """You lead a team of {size} on this task: {task}

Choose how the team will work:
- voting: everyone answers alone, and the commonest answer wins
- debate: everyone answers, reads the others, and answers again
- generator-critic: you draft, the others criticise, and you revise
- decompose: you split the task, the others solve the parts, and you assemble them

How teams fared on similar tasks:
{bank}

Reply with JSON only: {{"structure": "..."}}"""

LEADER_NOTE = """You led a team that worked by {structure}.
{case}

In one sentence, tell the next leader whether that way of working suited the task, and why."""

REFLECT = """{case}

That answer was yours. In two sentences, diagnose what went right or wrong in how you reached it."""

CONTRAST = """{case}

What the members who failed say of their attempts:
{failed}

What the members who succeeded say of theirs:
{succeeded}

In two sentences, name what separates the failed attempts from a successful one."""

IMAGINE = """A team studied its work on this task: {task}
It found: {contrast}

Propose one concrete strategy, in one sentence, that would make such tasks come out right."""

DEBATE = """A team is choosing strategies for tasks like this one: {task}

{strategies}

Criticise them, and keep only those that would really help.
Reply with JSON only, listing their numbers: {{"critique": "...", "keep": [1]}}"""

CRYSTALLIZE = """These strategies survived a debate about a task of the type {type}:
{strategies}

Turn them into at most {count} insights, each one sentence that a teammate can act on.
Give each a level: "task" (this task only), "subdomain" (tasks of this type) or "cross-domain" (any task).
Reply with JSON only: {{"insights": [{{"text": "...", "level": "subdomain"}}]}}"""

MERGE_LESSONS = """Two lessons are nearly the same.
Older: {old}
Newer: {new}

Write one lesson that replaces both. Where they conflict, the newer is right.
Reply with JSON only: {{"lesson": "..."}}"""

FORK_AIM = "Rewrite it into a specialist in tasks of the type {type}."
NUDGE_AIM = "Keep most of it, and shift it a little toward tasks of the type {type}."
GENESIS_AIM = "It joins a team that needs a fresh approach to tasks of the type {type}."
