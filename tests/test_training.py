import csv
import json
import shlex
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from checkpoints import save_checkpoint, seeded_network
from labelled import snapshot, write
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from trained import TINY_FLAGS, weights_of

import boxsight
from boxsight.cli.main import main
from boxsight.data.findings import Kind
from boxsight.errors import DatasetError, ModelError, SettingsError, TrainingError
from boxsight.files import cache_folder
from boxsight.graphs.template import Template
from boxsight.training import plan
from boxsight.training.job import prepare
from boxsight.training.learner import Learner
from boxsight.training.options import Options
from boxsight.training.recipe import Recipe, read_hyp
from boxsight.training.schedule import Clock, Schedule
from boxsight.training.splits import choose_splits


def rows_of(folder):
    return list(csv.DictReader((folder / "results.csv").read_text().splitlines()))


def prepared(data, **options):
    notes = []
    return prepare(boxsight.read_dataset(data), None, Options(**options), notes.append), notes


def test_the_demo_trains_to_a_real_score_that_val_repeats(cli):
    assert cli("data", "demo", "my shapes")[0] == 0
    before = snapshot(Path("my shapes"))
    status, out, _ = cli("train", "my shapes", *TINY_FLAGS, "--epochs", 14, "--cache")
    folder = Path("runs/train/exp")
    metrics = json.loads((folder / "metrics.json").read_text())
    assert status == 0 and metrics["ap50"] > 0.8 and metrics["ap"] > 0.5
    assert f"AP {metrics['ap']:.3f}" in out
    assert snapshot(Path("my shapes")) == before

    names = {path.name for path in folder.rglob("*")}
    assert {"best.safetensors", "best.onnx", "last.safetensors", "report.html"} < names
    assert {"settings.yaml", "hyp.yaml", "curves.png", "batch.jpg"} < names
    rows = rows_of(folder)
    assert [int(row["epoch"]) for row in rows] == [*range(1, 15)]
    assert float(rows[-1]["box_loss"]) < float(rows[0]["box_loss"]) / 2
    assert max(float(row["ap"] or 0) for row in rows) == pytest.approx(metrics["ap"], abs=1e-6)
    logged = EventAccumulator(str(folder)).Reload().Scalars("box_loss")
    assert [one.value for one in logged] == pytest.approx([float(r["box_loss"]) for r in rows])

    for name in ("best.onnx", "best.safetensors"):
        again = boxsight.evaluate(folder / "weights" / name, "my shapes")
        assert again.ap == pytest.approx(metrics["ap"], abs=0.003)
    command = shlex.split(out.splitlines()[-1].partition("boxsight ")[2])
    assert cli(*[word.replace("IMAGES", "my shapes/images/val") for word in command])[0] == 0


def test_a_trace_is_reused_only_for_the_same_architecture_and_if_whole(demo, tmp_path, monkeypatch):
    detector = prepared(demo, backbone="test_resnet", scratch=True)[0].detector
    Template(detector)
    cached = shutil.copytree(cache_folder("templates"), tmp_path / "templates")
    monkeypatch.setenv("BOXSIGHT_CACHE", str(tmp_path))
    monkeypatch.setattr(torch.onnx, "export", lambda *_, **__: 1 / 0)
    detector.set_dropout(0.5)
    Template(detector)
    with pytest.raises(ZeroDivisionError):
        Template(prepared(demo, backbone="test_resnet", scratch=True, width=24)[0].detector)
    for length in 5000, 0:
        for path in cached.glob("*.onnx"):
            path.write_bytes(path.read_bytes()[:length])
        with pytest.raises(ZeroDivisionError):
            Template(detector)


def test_the_default_model_starts_from_imagenet_and_says_under_what_licence(demo):
    try:
        job, _ = prepared(demo)
    except ModelError as error:
        pytest.skip(str(error))
    assert job.plan.model == "sight-n" and "apache-2.0" in job.card.licence
    assert job.detector.backbone.body.bn1.running_mean.any()
    assert job.plan.frozen and job.plan.epochs == 150


@pytest.mark.slow
def test_yolov5n_is_tuned_to_a_real_score(real_data, train):
    weights = real_data / "weights" / "yolov5n.pt"
    data = boxsight.write_demo("shapes", images=120)
    run = train(data, model=weights, backbone=None, scratch=False, imgsz=128, epochs=25)
    assert run.ap50 > 0.8
    assert "GPL" in boxsight.load(run.onnx).card.licence


def test_a_yolov5_model_keeps_all_that_it_can(demo, tmp_path):
    network = seeded_network(names=("dog", "Triangle", "circle"))
    path = save_checkpoint(tmp_path / "a.pt", network)
    old = boxsight.load_torch(path)[0].state_dict()
    job, notes = prepared(demo, model=path)
    assert notes == ["Classes that the model already knows: circle, triangle"]
    assert job.card.class_names == ("circle", "square", "triangle")
    for name, new in job.detector.state_dict().items():
        if name.startswith("model.9.m."):  # the head: two anchors of 5 + 3 rows
            new, was = new.unflatten(0, (2, 8)), old[name].unflatten(0, (2, 8))
            assert torch.equal(new[:, [0, 1, 2, 3, 4, 5, 7]], was[:, [0, 1, 2, 3, 4, 7, 6]])
        else:
            assert torch.equal(new, old[name])


def test_anchors_are_refitted_only_when_they_fit_badly(demo, tmp_path):
    path = save_checkpoint(tmp_path / "a.pt", seeded_network())
    own = boxsight.load_torch(path)[1].arguments["head"]["anchors"]

    def anchors(**options):
        return prepared(demo, model=path, **options)[0].card.arguments["head"]["anchors"]

    assert anchors(imgsz=192) == anchors(imgsz=1280, noautoanchor=True) == own
    assert np.array(anchors(imgsz=1280)).min() > 100
    assert "refitted, they match 100%" in prepared(demo, model=path, imgsz=1280)[1][0]


def test_frozen_layers_do_not_change_and_the_others_do(train, demo):
    start = prepared(demo, backbone="test_resnet", scratch=True)[0].detector.state_dict()
    end = weights_of(train(freeze=2).folder)
    changed = {name for name in start if not torch.equal(start[name], end[name])}
    assert not any(part in name for name in changed for part in ("body.bn1", "body.layer1"))
    assert {"backbone.body.layer2.0.bn1.running_mean", "box_branch.conv.weight"} < changed


@pytest.mark.parametrize(
    ("freeze", "images", "frozen"),
    [
        (None, 100, (0, 1, 2)),
        (None, 10**5, ()),
        (0, 100, ()),
        ([2], 100, (0, 1)),
        ([1, 4], 9, (1, 4)),
    ],
)
def test_freeze_is_a_count_or_a_list(freeze, images, frozen):
    assert plan.frozen_layers(freeze, layers=24, usual=3, images=images) == frozen


def test_the_default_size_suits_the_objects_and_never_enlarges(demo):
    split = boxsight.read_dataset(demo)["train"]
    large = replace(split, sizes=split.sizes * 20)
    large_objects = replace(large, table=replace(split.table, boxes=split.table.boxes * 20))
    assert [plan.default_imgsz(one) for one in (split, large, large_objects)] == [192, 640, 320]


def test_with_no_validation_split_one_is_held_out_and_test_is_untouched(demo, tmp_path, cli):
    data = Path(shutil.copytree(demo, tmp_path / "data"))
    (data / "data.yaml").write_text((data / "data.yaml").read_text().replace("val:", "test:"))
    for kind in ("images", "labels"):
        (data / kind / "val").rename(data / kind / "test")
    (data / "data.yaml").write_text((data / "data.yaml").read_text().replace("/val", "/test"))
    splits = choose_splits(boxsight.read_dataset(data), single_cls=False)
    assert not set(splits.train.paths) & set(splits.val.paths)
    assert {Path(path).parent.name for path in splits.train.paths + splits.val.paths} == {"train"}

    status, _, err = cli("train", "--data", data, *TINY_FLAGS, "--epochs", 8)
    assert status == 0 and any(f"{len(splits.val)} of the 32 training images" in e for e in err)
    folder = Path("runs/train/exp")
    again = boxsight.evaluate(folder / "weights/best.onnx", folder / "held_out.json")
    assert again.ap == json.loads((folder / "metrics.json").read_text())["ap"]


@pytest.mark.parametrize(
    ("names", "complaint"), [({"val": "test"}, "no train split"), ({"val": "val"}, None)]
)
def test_a_lone_test_split_is_not_trained_on(demo, names, complaint):
    dataset = boxsight.read_dataset(demo)
    lone = replace(dataset, splits={new: dataset[old] for old, new in names.items()})
    if complaint:
        with pytest.raises(DatasetError, match=complaint):
            choose_splits(lone, single_cls=False)
    else:
        assert choose_splits(lone, single_cls=False).held_out


def test_labels_that_were_not_found_are_an_error_and_not_backgrounds(demo, train, tmp_path):
    data = Path(shutil.copytree(demo, tmp_path / "data"))
    shutil.rmtree(data / "labels" / "train")
    with pytest.raises(DatasetError, match="label"):
        train(data)
    assert not Path("runs").exists()


def test_bad_boxes_and_images_are_counted_and_the_rest_is_learnt(demo, tmp_path, cli):
    data = Path(shutil.copytree(demo, tmp_path / "data"))
    write(data / "labels/train/train_0000.txt", "0 0.5 0.5 0 0.2\n")
    for number in range(1, 28):  # so that some batches have no objects
        write(data / f"labels/train/train_{number:04}.txt", "")
    broken = data / "images/train/train_0030.jpg"
    broken.write_bytes(broken.read_bytes()[:1000])
    write(Path("hyp.yaml"), "mosaic: 0")
    flags = "--epochs", 2, "--batch", 2, "--hyp", "hyp.yaml"
    status, _, err = cli("train", data, *TINY_FLAGS, *flags)
    assert status == 1
    assert any(f"{Kind.EMPTY_BOX.value}: 1" in line for line in err)
    assert any(line.startswith("error:") and broken.name in line for line in err)
    assert all(np.isfinite(float(row["class_loss"])) for row in rows_of(Path("runs/train/exp")))


def test_one_class_from_many(train):
    run = train(single_cls=True)
    assert boxsight.load(run.onnx).class_names == ("object",)
    assert run.evaluation.split.counts().tolist() == [len(run.evaluation.split.table)]


def test_the_same_run_twice_replaces_its_files(train):
    train(epochs=3)
    run = train(epochs=2, exist_ok=True, seed=1)
    assert len(rows_of(run.folder)) == 2 and len(list(run.folder.glob("events.*"))) == 1
    assert train().folder.name == "exp2"


def test_a_reused_folder_keeps_no_weights_of_the_run_before(train):
    run = train()
    with pytest.raises(TrainingError):
        train(exist_ok=True, hyp={"lr0": 1e9})
    assert not run.onnx.exists() and not run.weights.exists()


def test_warnings_are_shown_even_when_quiet(train, capsys):
    train(epochs=None, minutes=0.01, hyp={"mixup": 0.5})
    first, second = capsys.readouterr().err.splitlines()
    assert first.endswith("mixup") and "little or no time" in second


def test_objects_too_small_to_learn_are_named(demo):
    dataset, notes = boxsight.read_dataset(demo), []
    huge = {name: replace(one, sizes=one.sizes * 100) for name, one in dataset.splits.items()}
    options = Options(backbone="test_resnet", scratch=True)
    prepare(replace(dataset, splits=huge), None, options, notes.append)
    assert "try a larger --img" in notes[0]


def test_a_run_inside_its_dataset_is_not_read_as_data(demo, train, tmp_path):
    data = Path(shutil.copytree(demo / "images/train", tmp_path / "data"))
    shutil.copytree(demo / "labels/train", data, dirs_exist_ok=True)
    train(data, project=data / "out")
    assert len(boxsight.read_dataset(data)["all"]) == 32


def test_workers_and_caches_change_nothing(train):
    plain = weights_of(train(epochs=2, dropout=0.2).folder)
    other = weights_of(train(epochs=2, dropout=0.2, workers=3, cache="disk", cache_gb=0).folder)
    torch.testing.assert_close(plain, other, rtol=0, atol=0)


def test_a_callers_random_state_and_ctrl_c_are_left_as_they_were(train):
    before = torch.get_rng_state(), signal.getsignal(signal.SIGINT)
    train()
    assert torch.equal(torch.get_rng_state(), before[0])
    assert signal.getsignal(signal.SIGINT) is before[1]


def test_patience_stops_a_run_that_does_not_improve(train):
    run = train(epochs=50, patience=2, freeze=5, hyp={"lr0": 0})
    assert len(rows_of(run.folder)) == 3


def test_a_loss_that_turns_nan_stops_the_run_and_keeps_good_weights(train):
    with pytest.raises(
        TrainingError, match=r"(nan|inf|number) at step \d.*lr0 below 1e\+09"
    ) as caught:
        train(epochs=20, hyp={"lr0": 1e9})
    kept = Path(str(caught.value).rpartition(" ")[2])
    assert all(
        tensor.isfinite().all() for tensor in weights_of(kept.parents[1], kept.stem).values()
    )


@pytest.mark.slow
def test_minutes_are_kept_on_a_machine_of_any_speed(train, monkeypatch):
    now, step = [0.0], Learner.step

    def slow_step(*arguments):
        now[0] += 7 if now[0] < 150 else 3
        return step(*arguments)

    monkeypatch.setattr(Clock, "__call__", lambda _: now[0])
    monkeypatch.setattr(Learner, "step", slow_step)
    rows = rows_of(train(epochs=None, minutes=5).folder)
    assert 270 < now[0] < 303
    assert rows[-1]["ap"] and float(rows[-1]["lr"]) < 0.05 * max(float(row["lr"]) for row in rows)


def test_a_slow_machine_gives_the_same_weights_by_epochs(train, monkeypatch):
    quick, ticks = train(epochs=3), iter(range(0, 10**9, 500))
    monkeypatch.setattr(Clock, "__call__", lambda _: next(ticks))
    slow = train(epochs=3)
    for name in "last", "best":
        wanted = weights_of(quick.folder, name)
        torch.testing.assert_close(weights_of(slow.folder, name), wanted, rtol=0, atol=0)


def test_a_schedule_by_the_clock_never_goes_back():
    schedule, seen = Schedule(steps=None, seconds=100, reserve=10, step=1), []
    for now in range(1, 81):
        schedule.reserve = {30: 2, 50: 20}.get(now, schedule.reserve)
        schedule.tick(now)
        seen.append((schedule.progress(1), schedule.done))
    assert seen == sorted(seen) and seen[8][0] == pytest.approx(0.1)
    assert [done for _, done in seen[-2:]] == [False, True]


def test_hyperparameters_read_as_people_write_them(tmp_path):
    assert read_hyp(write(tmp_path / "a.yaml", "\ufeff# mine\nLR0:\t1e-3\n\nfliplr: '0,25'\n")) == (
        {"lr0": 0.001, "fliplr": 0.25},
        [],
    )
    whole = read_hyp(write(tmp_path / "b.yaml", Recipe(scale=0.2).to_yaml()))[0]
    assert Recipe(**whole) == Recipe(scale=0.2)


def test_yolov5s_file_gives_its_augmentation_and_not_its_sgd_rate():
    values, (note,) = read_hyp({"lr0": 0.01, "momentum": 0.937, "mixup": 0.0, "hsv_s": 0.7})
    assert values == {"hsv_s": 0.7}
    assert note.endswith("lr0, momentum")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("mosiac: 1", "no option is named mosiac"),
        ("scale: 3", "scale must be from 0 to 0.9"),
        ("lr0: fast", "not a number"),
        ("lr0: .nan", "not a number"),
        ("- 1", "a name and a number"),
        ("lr0: [1", "hyp.yaml"),
        ("lr0: !!python/object/apply:os.getpid []", "a name and a number"),
    ],
)
def test_a_bad_hyperparameter_is_named(tmp_path, text, complaint):
    with pytest.raises(SettingsError, match=complaint):
        read_hyp(write(tmp_path / "hyp.yaml", text))


def test_yolov5s_flags_are_taken(demo, cli, monkeypatch):
    def stop(data, **settings):
        seen.append({"data": data, **settings})
        raise KeyboardInterrupt

    seen = []
    monkeypatch.setattr("boxsight.training.calls.train", stop)
    line = "--img 320 --batch -1 --epochs 3 --weights a.pt --cache --workers 2 --patience 5"
    main(["train", *line.split(), "--seed", "4", "--single-cls", "--freeze", "10", "d"])
    main(["train", "--cache", "d", "--device", "cpu", "--resume"])
    main(["train", "--resume", "runs/x", "--cache", "disk"])
    wanted = {"imgsz": 320, "batch_size": -1, "model": "a.pt", "freeze": [10], "data": "d"}
    assert wanted.items() < seen[0].items()
    assert [(one["data"], one["resume"], one.get("cache", "ram")) for one in seen[1:]] == [
        ("d", True, "ram"),
        (None, "runs/x", "disk"),
    ]


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--epochs 0", "epochs must be"),
        ("--minutes nan", "minutes must be"),
        ("--device 99", "no GPU 99"),
        ("--rect", "--rect"),
        ("--model sight-x", "did you mean sight-"),
        ("--model gone.pt", "no such file"),
        ("--model gone.pt --scratch", "are for sight-n"),
        ("--backbone hf-hub:timm/resnet18.a1_in1k", "no backbone named"),
        ("--backbone tf_efficientnet_lite0 --scratch", "pads as TensorFlow"),
        ("--backbone mambaout_femto --scratch", "channels-first"),
        ("--backbone test_vit --scratch", "strides"),
        ("--backbone test_resnet --scratch --freeze 9", "5 layers"),
        ("--hyp gone.yaml", "gone.yaml"),
        ("--resume", "no run to resume"),
        ("--resume --patience 0", "keeps its own settings"),
        ("--resume --epochs 5", "keeps its own settings"),
    ],
)
def test_a_bad_flag_gets_one_line_and_no_folder(demo, cli, flags, complaint):
    status, _, err = cli("train", demo, "--quiet", *flags.split())
    assert status and len(err) == 1 and complaint in err[0]
    assert not Path("runs").exists()


def test_without_the_torch_extra_the_error_says_what_to_install(demo, monkeypatch):
    monkeypatch.setattr("boxsight.training.calls.find_spec", lambda name: name != "timm")
    with pytest.raises(TrainingError, match="torch extra; timm is not installed"):
        boxsight.train(demo, quiet=True)


def test_an_untrained_model_cannot_detect():
    with pytest.raises(ModelError, match="trained first"):
        boxsight.load("sight-n")


def test_settings_are_recorded(train):
    run = train(dropout=np.float64(0.1), batch_size=np.int64(4), seed=np.int64(1))
    assert yaml.safe_load((run.folder / "settings.yaml").read_text())["batch_size"] == 4
    assert read_hyp(run.folder / "hyp.yaml")[0]["dropout"] == 0.1
    assert boxsight.load(run.onnx).card.arguments["dropout"] == 0.1
