"""A policy file of an earlier release opens, and says what has changed. In code, the same names are an error."""

import warnings

import pytest

from coevo_plugins import Policy, SetupError
from coevo_plugins.engine.plugins.policy_loading import resolve_policy
from formats.make import HERE


def plugin(policy, name):
    return next(one for one in policy.plugins if one.name == name)


def read(tmp_path, text):
    (path := tmp_path / "old.toml").write_text(f'extends = "adaptive"\n{text}')
    with pytest.warns(FutureWarning) as said:
        return resolve_policy(path, []), str(said[0].message)


@pytest.mark.parametrize(
    "path", sorted(HERE.glob("*-policies/*.toml")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_every_released_setting_is_still_read(path):
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        names = [one.name for one in resolve_policy(path, []).plugins]
    assert names == [one.name for one in resolve_policy(path.stem, []).plugins]


def test_a_renamed_setting_keeps_its_value(tmp_path):
    old = "[settings.trials]\nproof = 50\nlimit = 900\nshare = 0.4\n[settings.replay]\nworld_model = true"
    policy, said = read(tmp_path, old)
    assert (plugin(policy, "gate").proof, plugin(policy, "gate").limit, policy.world_model) == (50, 600, True)
    assert "trials.proof is now gate.proof" in said
    assert "trials.share is gone" in said


def test_the_rest_of_the_file_holds(tmp_path):
    policy, said = read(tmp_path, 'without = ["replay", "growth"]\n[settings.retrieval]\nlessons = 5\nexamples = 1')
    assert (plugin(policy, "retrieval").lessons, plugin(policy, "retrieval").examples) == (0, 1)
    assert "growth" not in [one.name for one in policy.plugins]
    assert "replay is gone" in said
    assert "rulebook.max_chars" in said


def test_prompts_are_brought_up_to_date(tmp_path):
    old = """[prompts]\nrivals = "{{ old }}"\nrule_order = "{{ clashes }}"\ncodream = 'Give {"lesson": "..."}'"""
    assert read(tmp_path, old)[0].prompts == {"codream": 'Give {"add": ["..."]}'}


def test_meta_stops_tuning_what_is_no_setting(tmp_path):
    old = 'plugins = ["meta"]\n[settings.meta.choices]\n"trials.share" = [0.2, 0.5]\n"retrieval.examples" = [1, 2]'
    assert list(plugin(read(tmp_path, old)[0], "meta").choices) == ["retrieval.examples"]


@pytest.mark.parametrize(
    ("old", "advice"),
    [
        ({"settings": {"trials": {"proof": 50}}}, "trials.proof is now gate.proof"),
        ({"settings": {"twins": {"skill_gap": 0.1}}}, "twins.skill_gap is no longer a setting"),
        ({"without": ["replay"]}, "one gate now tests every change"),
        ({"prompts": {"codream": '{"lesson": "..."}'}}, '"add"'),
        ({"settings": {"twins": {"skil": 1}}}, "has no setting 'skil'"),
        ({"settings": {"twin": {}}}, "Did you mean 'twins'"),
    ],
)
def test_in_code_the_error_names_the_replacement(old, advice):
    with pytest.raises(SetupError, match=advice):
        resolve_policy(Policy(extends="adaptive", **old), [])
