"""Each row of each table matches its name, and sweeps use the same runner."""

import csv
import re

import pytest

from okfem_jax import reproduce as okfem_reproduce
from okfem_jax import tasks
from tests import helpers
from video_jax.config_schema import flatten
from video_jax.training.tables import Experiments
from woad_jax import reproduce as woad_reproduce
from woad_jax.training import experiment


def plan_jobs(method, rows, config=None, **overrides):
    return Experiments.plan(method, rows, [0], "no/runs", overrides, config).jobs


def parse_woad_row_name(name):
    """Return the config fields that a row's `name` implies, independently of the tables."""
    words = set(name.split(", "))
    expected = {
        "supervision.segment_share": float("strong" in words),
        "model.proposals": "basnet" if name in ("BaS-Net", "WOAD+") else "wtalc",
        "model.core": "dense" if "no RNN" in words else "lstm",
        "model.pool_steps": 0 if "no pooling" in words else 3,
        "eval.start_score": "no start score" not in words,
    }
    if percentage := re.match(r"(\d+)% with segments", name):
        expected["supervision.segment_share"] = int(percentage[1]) / 100
    if weight := re.search(r"λ = (\S+)", name):
        expected["train.proposal_weight"] = float(weight[1])
    if "no TPG loss" in words:
        expected["train.proposal_weight"] = 0
    if words & {"no TPG loss", "no weak supervision"}:
        expected["supervision.truth_share"] = 1
    return expected


@pytest.mark.parametrize("config", [None, "thumos_compact"])
@pytest.mark.parametrize("table", woad_reproduce.TABLES)
def test_woads_rows(table, config):
    mixed = {"supervision.truth_share": 0.9} if config else {}
    jobs = plan_jobs(experiment.METHOD, woad_reproduce.TABLES[table], config, **mixed)
    data = {"2": "1.2", "4": "1.2", "8": "1.2", "5": "v1-3", "tvseries": "tvseries"}.get(
        table, "Thumos"
    )
    for job in jobs:
        expected = parse_woad_row_name(job.row.name)
        assert expected.items() <= flatten(job.config).items(), job.row.name
        assert bool(job.row.metric_prefix) == (job.row.name in ("W-TALC", "BaS-Net"))
        assert config or data in job.config.data.annotations
    assert len({(job.identity, job.row.metric_prefix) for job in jobs}) == len(
        woad_reproduce.TABLES[table]
    )


@pytest.mark.parametrize("table", okfem_reproduce.TABLES)
def test_okfems_rows(table):
    rows = okfem_reproduce.assign_weights(okfem_reproduce.TABLES[table], ["resnet152=deep.pth"])
    rows, is_recognition = okfem_reproduce.assign_lcdc_module(rows, "lcdc"), table[0] in "235"
    overrides = {"model.weights": "i3d.pt"} if is_recognition else {}
    for job in plan_jobs(tasks.METHOD, rows, **overrides):
        config, (prefix, *words) = job.config, job.row.name.split(", ")
        if not is_recognition:
            assert (config.data.target, config.module.network) == (prefix, "lcdc")
            loss = [f"α = {config.train.alpha}", f"β = {config.train.beta}"]
            assert words == (loss if table == "1" else [config.data.setting])
            continue
        weights = {"resnet18": "timm/resnet18.a1_in1k", "resnet152": "deep.pth"}.get(
            prefix, "i3d.pt"
        )
        data = table.partition("-")[2]
        assert config.model.backbone == prefix
        assert config.model.weights == ("i3d.pt" if data == "resnet" else weights)
        assert config.data.layout == data.replace("resnet", "folder")
        papers_rule = config.frames.module.endswith("lcdc"), not config.frames.budget
        assert papers_rule == (data != "folder",) * 2
        assert config.frames.windows or (data == "folder" and words[0] != "all frames")
        choices = {
            "all frames": "all",
            "R Set1": "random",
            "R Set2": "others",
            "evenly spaced": "even",
        }
        assert config.frames.choice == choices.get(words[0], words[0])
        assert config.model.plugin == ("word vectors" in job.row.name)
        assert config.train.leak == ("as printed" in job.row.name)


def test_rows_that_would_be_one_run_are_refused():
    message = helpers.get_error_message(woad_reproduce.main, "9", "--config=thumos_compact")
    assert "'strong, no weak supervision' and 'strong' would be the same run" in message
    error = helpers.get_error_message(woad_reproduce.main, "9", "--rows", "x")
    assert "no row is named 'x'" in error


def test_the_papers_tables_refuse_another_module():
    flag = f"--config.frames.module={helpers.ROOT}/tests/system/stored/1/module"
    error = helpers.get_error_message(okfem_reproduce.main, "3-resnet", flag)
    assert "holds a compact module" in error


def test_the_cost_is_listed_before_anything_runs(tmp_path, capsys):
    okfem_reproduce.main(["1", "--dry-run", f"--runs={tmp_path}"])
    assert "300 of 300 trainings remain" in capsys.readouterr().out
    okfem_reproduce.main(["2-kinetics", "--dry-run", "--rows", "i3d", f"--runs={tmp_path}"])
    assert re.search(r"LCDC module +1 +0 +400 .*13 of 13", capsys.readouterr().out, re.DOTALL)
    woad_reproduce.main(["10", "--dry-run", "--rows", "WOAD", "bas", f"--runs={tmp_path}"])
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()[1:]] == [
        "WOAD",
        "BaS-Net",
        "6",
    ]
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_sweep(feature_folder, tmp_path, capsys):
    flags = [
        "sweep",
        "--config=folder",
        "--vary",
        "train.steps=30,20",
        "--seeds",
        "0",
        f"--runs={tmp_path}",
    ]
    flags += helpers.format_flags({**helpers.STAGED, "data.root": feature_folder})
    woad_reproduce.main(flags)
    printed = capsys.readouterr().out
    rows = list(csv.DictReader((tmp_path / "table-sweep.csv").read_text().splitlines()))
    assert [row["row"] for row in rows] == ["train.steps=30", "train.steps=20"]
    for row in rows:
        assert f"{float(row['f_ap']):.1f}" in printed and str(feature_folder) in row["data"]
        assert (tmp_path / row["folder"] / "checkpoints" / row["row"][-2:]).exists()
    woad_reproduce.main([*flags, "--dry-run"])
    assert "0 of 2 trainings remain" in capsys.readouterr().out
    (tmp_path / "labels.csv").write_text("video,label\n")
    assert "not replaced" in helpers.get_error_message(
        woad_reproduce.main, *flags, f"--out={tmp_path / 'labels.csv'}"
    )
