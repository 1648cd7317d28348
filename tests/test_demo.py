"""The demo, run once with every socket watched, and the MLflow UI on its output."""

import json
import re
import signal
import subprocess
import urllib.request
from types import SimpleNamespace

import nibabel
import numpy as np
import psutil
import pyarrow.parquet
import pytest
from bs4 import BeautifulSoup
from builders import COMMAND, lmfmri
from PIL import Image
from scipy.ndimage import binary_dilation
from watched import addresses, beyond_loopback, isolated, watching

from lmfmri.data.simulate import AUDITORY, LANGUAGE, region
from lmfmri.erp.trials.simulate import SLOPES
from lmfmri.outputs import folder_name
from lmfmri.tracking.database import local_uri, open_client

MODEL = "gpt2"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    out, log = folder / "my results", folder / "trace"
    done = lmfmri("demo", "--out", out, prefix=[*watching(log), *isolated()], cwd=folder)
    assert done.returncode == 0, done.stderr
    scores = pyarrow.parquet.read_table(out / "scores.parquet").to_pandas()
    return SimpleNamespace(out=out, done=done, scores=scores, trace=log.read_text())


def stored(out):
    """Every entry but the hashes of input files, which are noted once those have settled."""
    files = (path for path in out.glob("store/*/**/*") if path.is_file())
    return [path for path in files if path.parent.name not in ("files", "result")]


def test_no_process_listens_or_connects_beyond_loopback(demo):
    assert addresses(demo.trace), "Ray's own connections should have been seen"
    assert beyond_loopback(demo.trace) == []


def test_the_watch_notices_other_addresses():
    trace = """
        1 connect(3, {sa_family=AF_INET, sin_addr=inet_addr("192.0.2.1")}, 16) = -1
        1 bind(4, {sa_family=AF_INET6, inet_pton(AF_INET6, "::", &sin6_addr)}, 28) = 0
        1 connect(5, {sa_family=AF_INET6, inet_pton(AF_INET6, "::ffff:127.0.0.1", &sin6_addr)})
    """
    assert beyond_loopback(trace) == ["192.0.2.1", "::"]


def test_it_is_labelled_as_simulated_and_writes_nowhere_else(demo):
    assert "SIMULATED" in demo.done.stdout
    assert demo.scores.simulated.all()
    assert sorted(path.name for path in demo.out.parent.iterdir()) == ["my results", "trace"]


def test_all_four_families_are_trained_beside_their_twins(demo):
    families = demo.scores.groupby("family").trained.agg(set).to_dict()
    assert [families[name] for name in ("glove", "lstm", "gpt2", "bert")] == [{False, True}] * 4


def test_its_bert_learns_more_than_word_frequencies(demo):
    means = demo.scores.groupby("model")[["brain_score", "perplexity"]].mean()
    assert means.brain_score["bert"] > means.brain_score["untrained:bert"]
    assert means.perplexity["bert"] < 1.5 * means.perplexity["gpt2"]


def test_training_lowers_perplexity_and_finds_the_planted_regions(demo):
    means = demo.scores.groupby("model")[["brain_score", "perplexity"]].mean()
    assert means.perplexity[MODEL] < means.perplexity[f"untrained:{MODEL}"] / 20
    assert means.brain_score[MODEL] > means.brain_score[f"untrained:{MODEL}"]

    def by_region(model):
        image = nibabel.load(demo.out / "maps" / folder_name(model) / "mean_r.nii.gz")
        auditory, language = region(image, AUDITORY), region(image, LANGUAGE)
        places = (auditory & ~language, language & ~auditory, ~auditory & ~language)
        return [np.nanmean(image.get_fdata()[place]) for place in places]

    trained, untrained, rate = map(by_region, [MODEL, f"untrained:{MODEL}", "word-rate"])
    assert trained[1] > untrained[1] + 0.05
    assert trained[1] > 0.3 > 0.1 > rate[1]
    assert rate[0] > 0.5
    assert max(abs(trained[2]), abs(rate[2])) < 0.01


def test_the_erp_comparison_finds_the_planted_slopes(demo):
    loo, effects = (
        pyarrow.parquet.read_table(demo.out / f"erp_{name}.parquet")
        .to_pandas()
        .set_index("predictor")
        for name in ("loo", "effects")
    )
    assert set(loo.index) == {"true_surprisal", "gpt2", "lstm", "ngram:3", "none"}
    assert loo.index[-1] == "none"
    assert loo.elpd_diff["none"] < -3 * loo.dse["none"]
    for row in effects.loc["true_surprisal"].itertuples():
        assert abs(row.mean - SLOPES[row.component]) < 3 * row.sd < 0.8


def test_mlflow_has_one_run_per_model_and_each_step_once_after_a_second_run(demo):
    before = {path: path.stat().st_mtime_ns for path in stored(demo.out)}
    again = lmfmri("demo", "--out", demo.out)
    assert again.stdout == demo.done.stdout
    assert "Writing the report" in demo.done.stderr
    assert "Writing the report" not in again.stderr
    assert {path: path.stat().st_mtime_ns for path in stored(demo.out)} == before

    client = open_client(local_uri(demo.out))
    runs = client.search_runs(["1"], run_view_type=3)
    names = {*demo.scores.model, "true_surprisal", "none"}
    assert sorted(run.info.run_name for run in runs) == sorted(names)
    (run,) = [run for run in runs if run.info.run_name == MODEL]
    rows = demo.scores[demo.scores.model == MODEL]
    for name in ("brain_score", "perplexity"):
        assert run.data.metrics[name] == pytest.approx(rows[name].mean())
        steps = [point.step for point in client.get_metric_history(run.info.run_id, name)]
        assert len(steps) == len(set(steps)) > 2
        assert (min(steps), max(steps)) == (0, rows.step.max())
    loo = (
        pyarrow.parquet.read_table(demo.out / "erp_loo.parquet").to_pandas().set_index("predictor")
    )
    assert run.data.metrics["elpd_loo"] == pytest.approx(loo.elpd[MODEL])
    assert {"paper_elpd_loo", "effect_N400", "max_rhat"} <= set(run.data.metrics)
    artifacts = {file.path for file in client.list_artifacts(run.info.run_id)}
    assert {"mean_r.nii.gz", "brain_scores.png", "contrast_training.png"} <= artifacts
    assert {"brain_map.png", "report.html", "tables"} <= artifacts
    elsewhere = {path.stat().st_ino for path in demo.out.glob("[fmrt]*/**/*")}
    elsewhere.add((demo.out / "report.html").stat().st_ino)
    assert {p.stat().st_ino for p in demo.out.glob("artifacts/**/*") if p.is_file()} <= elsewhere


def test_the_report_is_self_contained_and_has_the_papers_figures(demo):
    page = BeautifulSoup((demo.out / "report.html").read_text(), "html.parser")
    files = {code.text for code in page.select("figcaption code")}
    figures = "brain_scores distributions training_gains reliable_voxels mean_r overlaps perplexity"
    figures += " contrast_training contrast_untrained contrast_families contrast_interaction"
    figures += " erp_loo erp_effects_items erp_effects_paper erp_diagnostics erp_checks erp_subsets"
    assert {f"figures/{name}.pdf" for name in f"{figures} settings convergence".split()} <= files
    assert {f"tables/{n}.parquet" for n in ("models", "contrasts", "overlaps", "regions")} <= files
    assert all((demo.out / file).is_file() for file in files)
    linked = {link["href"] for link in page.select("a")}
    assert {str(f.relative_to(demo.out)) for f in demo.out.glob("[ft][ia][gb]*/*")} <= linked
    for file in demo.out.glob("figures/*.png"):
        assert Image.open(file).width in (1050, 1650, 2160)
    assert all(tag["src"].startswith("data:") for tag in page.select("[src]"))
    assert all(href.startswith("#") or (demo.out / href).is_file() for href in linked)
    assert len(page.select("[href]")) == len(page.select("a"))
    assert "The data are SIMULATED. We analysed 8 subjects" in page.text


def test_group_maps_and_the_reliable_set_recover_the_planted_regions(demo):
    found, chosen = (
        nibabel.load(demo.out / f"maps/{n}.nii.gz") for n in (f"{MODEL}/thresholded", "voxel_set")
    )
    planted, inside = region(found, AUDITORY + LANGUAGE), np.isfinite(found.get_fdata())
    assert (found.get_fdata()[planted & inside] > 0).mean() > 0.9
    assert (found.get_fdata()[~binary_dilation(planted) & inside] > 0).mean() < 0.005
    assert chosen.get_fdata()[planted & inside].all()
    assert chosen.get_fdata()[inside].mean() == pytest.approx(0.25, abs=0.001)
    assert set(demo.scores.voxel_set) == {"srm25"}
    assert 0.5 < demo.scores[demo.scores.model == MODEL].share_of_ceiling.mean() < 1.1


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_the_ui_serves_the_runs_on_loopback_and_leaves_no_process(demo, tmp_path, ending):
    command = [*watching(tmp_path / "trace"), *COMMAND, "ui", demo.out, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as tracer:
        try:
            link = re.search(r"(http://\S+)/#/experiments/(\d+)/runs\?", tracer.stdout.readline())
            request = urllib.request.Request(
                f"{link[1]}/api/2.0/mlflow/runs/search",
                json.dumps({"experiment_ids": [link[2]]}).encode(),
                {"Content-Type": "application/json"},
            )
            with urllib.request.urlopen(request, timeout=60) as reply:
                assert len(json.load(reply)["runs"]) == demo.scores.model.nunique() + 2
        finally:
            family = psutil.Process(tracer.pid).children(recursive=True)
            family[0].send_signal(ending)
        tracer.wait(60)  # strace ends only when every descendant has
    assert beyond_loopback((tmp_path / "trace").read_text()) == []
