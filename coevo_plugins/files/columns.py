"""The usual names of the columns of labelled tasks."""

EXPECTED = ("answer", "label", "target", "expected_answer", "right_answer", "correct_answer", "expected_output", "gold")
COLUMNS = {
    "text": ("question", "input", "prompt", "task", "query"),
    "expected": EXPECTED,
    "tests": ("test", "test_list"),
    "test_setup": ("test_setup_code", "test_imports"),
    "entry_point": (),
    "type": ("task_type",),
    "instructions": ("instruction", "system", "system_prompt"),
    "id": ("task_id",),
    "tools": (),
    "expected_calls": ("expected_tool_calls",),
    "comment": (),
}
SAID = ("output", "completion", "response")
# Other tools' names. A file may also have them for something else, such as what a model said.
LAST_RESORT = {
    "text": (
        "inputs",
        "inputs_question",
        "input_question",
        "input_input",
        "messages",
        "conversations",
        "conversation",
        "traj",
        "trajectory",
        "problem",
        "sentence",
        "utterance",
        "instruction",
    ),
    "expected": (
        "ideal",
        "answers",
        "answerkey",
        "reference_outputs",
        "reference_answer",
        "outputs",
        "outputs_answer",
        "output_answer",
        "output_output",
        "chosen",
        *SAID,
        "solution",
    ),
    "instructions": ("task_prefix",),
    "tools": ("functions", "function"),
}
