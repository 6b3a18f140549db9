from coevo_plugins.testing import ScriptedModel, SimulatedAgent, compare


def work(evo, tasks):
    for number in range(tasks):
        evo.feedback_sync(evo.solve_sync(f"task {number}", type="sums"), expected="right")
        evo.settle_sync()
    return [episode.structure for episode in evo.episodes()]


def test_it_stops_asking_agents_that_always_agree(coevo_engine, coevo_model):
    evo = coevo_engine({"a": SimulatedAgent(0), "b": SimulatedAgent(0)}, policy="second-opinion", repeatable=True)
    assert work(evo, 80).count("second-opinion") == 10
    assert not any("Which answer" in call[-1]["content"] for call in coevo_model.calls)


def test_it_can_be_added_by_name_to_any_policy(coevo_engine):
    agents = {name: SimulatedAgent(0.5, seed=name) for name in "ab"}
    assert "second-opinion" in work(coevo_engine(agents, plugins=["second-opinion"], repeatable=True), 30)


def test_with_a_good_judge_it_beats_the_default_in_simulation():
    def agents(seed):
        return {name: SimulatedAgent(0.5, seed=f"{seed}{name}") for name in "ab"}

    judge = ScriptedModel({"1: 'right'": {"better": 1}, "2: 'right'": {"better": 2}})
    result = compare("second-opinion", "adaptive", agents=agents, model=judge, tasks=60, seeds=3)
    assert result.calls <= 1.5
    assert result.gain > 0
