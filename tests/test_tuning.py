import csv
import shutil
from pathlib import Path

import pytest
from labelled import write
from trained import TINY, TINY_FLAGS

import boxsight
from boxsight.errors import TrainingError
from boxsight.training.learner import Learner
from boxsight.training.recipe import read_hyp
from boxsight.training.schedule import Clock
from boxsight.training.validator import Validator


def trials_of(folder):
    return list(csv.DictReader(Path(folder, "trials.csv").read_text().splitlines()))


def test_the_best_recipe_gives_its_score_again_in_train(demo, cli, train):
    write(Path("fixed.yaml"), "hsv_v: 0.1")
    flags = "--epochs", 6, "--trials", 3, "--hyp", "fixed.yaml"
    status, out, _ = cli("tune", demo, *TINY_FLAGS, *flags)
    trials, hyp = trials_of("runs/tune/exp"), Path("runs/tune/exp/hyp.yaml")
    assert status == 0 and f"--hyp {hyp}" in out
    assert len({trial["lr0"] for trial in trials}) == 3 and "hsv_v" not in trials[0]
    best = max(trials, key=lambda trial: float(trial["ap"]))
    assert read_hyp(hyp)[0]["hsv_v"] == 0.1
    assert read_hyp(hyp)[0]["lr0"] == pytest.approx(float(best["lr0"]), rel=1e-3)
    last_row = (train(epochs=6, hyp=hyp).folder / "results.csv").read_text().splitlines()[-1]
    assert float(last_row.split(",")[-2]) == pytest.approx(float(best["ap"]), rel=1e-3)


@pytest.mark.slow
def test_a_search_keeps_to_its_time_and_is_resumed(demo, tmp_path, monkeypatch):
    now, step, score = [0.0], Learner.step, Validator.score

    def slow_step(*arguments):
        now[0] += 10
        if now[0] == 200:
            raise KeyboardInterrupt
        return step(*arguments)

    def scoring(validator, weights):
        evaluation = score(validator, weights)
        scored.add(evaluation.split.name)
        return evaluation

    scored = set()
    monkeypatch.setattr(Clock, "__call__", lambda _: now[0])
    monkeypatch.setattr(Learner, "step", slow_step)
    monkeypatch.setattr(Validator, "score", scoring)
    data, place = shutil.copytree(demo, tmp_path / "data"), {"project": tmp_path / "searches"}
    for kind in "images", "labels":
        shutil.copytree(data / kind / "val", data / kind / "test")
    write(data / "data.yaml", (data / "data.yaml").read_text() + "test: images/test\n")
    assert "test" in boxsight.read_dataset(data).splits
    with pytest.raises(KeyboardInterrupt):
        boxsight.tune(data, minutes=8, trials=8, **TINY, **place)
    before = trials_of(tmp_path / "searches/exp")
    search = boxsight.tune(resume=True, quiet=True, **place)
    assert len(before) == 3 and trials_of(search.folder)[:3] == before
    assert search.trials == 7 and now[0] <= 480 and scored == {"val"}
    assert search.ap >= search.starting_ap

    assert boxsight.tune(resume=search.folder, minutes=4, quiet=True).trials > 7
    write(data / "labels/val/val_0000.txt", "1 0.5 0.5 0.2 0.2\n")
    with pytest.raises(TrainingError, match="has changed"):
        boxsight.tune(resume=search.folder, quiet=True)


def test_a_search_in_which_all_diverge_says_so(demo, tmp_path):
    with pytest.raises(TrainingError, match="every trial diverged"):
        boxsight.tune(demo, epochs=20, trials=2, hyp={"lr0": 1e9}, project=tmp_path, **TINY)
    assert [trial["ap"] for trial in trials_of(tmp_path / "exp")] == ["", ""]
