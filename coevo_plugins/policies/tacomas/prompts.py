"""What TacoMAS tells its nodes, its judge and its controller."""

ROLE = "You are one member of a team that is working on this task. Your role: {role}"
SINK = "Your reply is the team's answer."
MEMORY = "Your notes from the last round: {memory}"
HEARD = "What your teammates said:\n{inputs}"

JUDGE = """Judge one team member's work.

Task: {task}
Its role: {role}
Its instructions: {instructions}
It was told:
{inputs}
It said: {output}

Give a score from 0 to 1 for {aim}, and say what it lacked, if anything.
Then write it a short note to remember, and one sentence of better instructions.
Reply with JSON only: {{"score": 0.0, "lacked": "...", "memory": "...", "instructions": "..."}}"""
JUDGE_PART = "how well it played its role"
JUDGE_ANSWER = "how surely this is a right and complete answer to the task"

CONTROLLER = """Improve how a team is organised for this task.

Task: {task}
Members, with their last scores from 0 to 1:
{nodes}
Who is read by whom:
{edges}
The answer comes from {sink}, who must stay.

Add or remove at most {node_changes} members, and change at most {edge_changes} links.
A new member has a role, or one or two parents to take after, and may replace a member, whose links it gets.
Set "stop" if more rounds won't help.
Reply with JSON only, leaving out what you don't need:
{{"stop": false, "add": [{{"name": "...", "role": "...", "parents": [], "replaces": null}}], "remove": ["name"],
"connect": [["writer", "reader"]], "disconnect": [["writer", "reader"]]}}"""
