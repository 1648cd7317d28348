"""Voxel sets and the report, on real sweeps."""

import shutil
from dataclasses import replace

import nibabel
import numpy as np
import pyarrow.parquet
import pytest
from bs4 import BeautifulSoup
from builders import edit_study, write_study
from matplotlib import colormaps
from matplotlib.colors import Normalize
from oracles import correlate
from scipy import signal, stats

from lmfmri import api
from lmfmri.data.simulate import region
from lmfmri.data.space import Space, write_image
from lmfmri.errors import InputError
from lmfmri.report.figures.surface import covers_cortex, draw_cortex
from lmfmri.results.contrasts import comparable_group, find_contrasts
from lmfmri.results.records import Result
from lmfmri.stats.paired import estimate
from lmfmri.store import Store
from lmfmri.sweep import Statistics

pytestmark = pytest.mark.usefixtures("shared_ray")


def table(path):
    return pyarrow.parquet.read_table(path).to_pandas()


def test_voxel_sets(tmp_path):
    """Only the default set ignores a signal that every subject has in the first run alone."""
    study = write_study(tmp_path / "study", n_subjects=5, n_channels=600, n_scans=80, n_runs=4)
    burst = 3 * np.random.default_rng(0).standard_normal((80, 1))
    np.save(mask := tmp_path / "first.npy", np.int8(np.arange(600) == 0))

    def score(voxels):
        (result,) = api.score(study, "word-rate", tmp_path, voxels=voxels)
        key = Store(tmp_path / "store").read_json("latest.json")["voxels"]
        return result, np.load(tmp_path / "store" / key)["by_fold"]

    before = {voxels: score(voxels) for voxels in ("srm25", "srm25-all-runs", "all", mask)}
    rows = [result.subjects[0] for result, _ in before.values()]
    assert [row["n_voxels"] for row in rows] == [150, 150, 600, 1]
    assert [row["voxel_set"] for row in rows] == [
        "srm25",
        "srm25-all-runs",
        "all",
        "mask first.npy",
    ]
    assert before[mask][0].brain_score > 0.9
    assert len(list(tmp_path.glob("store/shard/*/*"))) == 5

    for file in study.parent.glob("*_run1.npy"):
        np.save(file, np.load(file) + burst * (np.arange(600) >= 500))
    np.testing.assert_array_equal(score("srm25")[1][0], before["srm25"][1][0])
    assert (score("srm25-all-runs")[1][0] != before["srm25-all-runs"][1][0]).any()


def test_a_region_level_study_has_the_ceiling_of_the_other_subjects_mean(tmp_path):
    study = write_study(tmp_path / "study", n_subjects=8, n_channels=2)
    (result,) = api.score(study, "word-rate", tmp_path)
    expected = []
    for run in (1, 2, 3):
        own, *others = (
            stats.zscore(signal.detrend(np.load(study.parent / f"s{s}_run{run}.npy"), axis=0))
            for s in range(1, 9)
        )
        expected.append(correlate(own, sum(others)))
    scores = table(tmp_path / "scores.parquet")
    assert scores.noise_ceiling[0] == pytest.approx(np.mean(expected), abs=1e-5)
    assert scores.share_of_ceiling.mean() == pytest.approx(
        result.brain_score / scores.noise_ceiling.mean()
    )
    assert set(scores.voxel_set) == {"all"}
    regions = table(tmp_path / "tables/regions.parquet")
    assert regions.mean_r.mean() == pytest.approx(result.brain_score, abs=1e-6)
    assert regions.low[0] > 0.5 > regions.mean_r[1:].abs().max()


def test_a_ceiling_of_noise_gives_no_share(tmp_path, rng):
    study = write_study(tmp_path / "study", n_subjects=4)
    for file in study.parent.glob("s[234]_run*.npy"):
        np.save(file, rng.standard_normal((40, 5)))
    results = api.score(study, "word-rate", tmp_path, controls={"shifts": 0, "gain": False})
    assert results.scores.share_of_ceiling.isna().all()
    assert "is too uncertain to divide by" in (tmp_path / "report.html").read_text()


def test_names_stay_text_and_the_views_come_back_from_the_store_alone(tiny_gpt2, tmp_path):
    name = "<script>alert(1)&$\\frac$"
    model, out = str(shutil.copytree(tiny_gpt2, tmp_path / name)), tmp_path / "out"
    study = write_study(tmp_path / "study", n_channels=8)
    grid = Space("gifti", (3, 5), layout="LR")
    for file in study.parent.glob("*.npy"):
        write_image(
            file.with_name(file.stem.replace("s1", "s<b>")),
            grid,
            np.arange(8),
            np.load(file),
            "",
            tr=2,
        )
    edit_study(study, bold="s{subject}_run{run}_hemi-L.func.gii")
    results = api.score(
        study, [model, "word-rate"], out, statistics=Statistics(contrasts=[("word-rate", model)])
    )

    scores = table(out / "scores.parquet")
    paired = estimate(
        results["word-rate"].by_fold("brain_score") - results[model].by_fold("brain_score")
    )
    (row,) = table(out / "tables/contrasts.parquet").itertuples()
    assert (row.low, row.high, row.voxel_set) == (
        pytest.approx(paired.low),
        pytest.approx(paired.high),
        "all",
    )
    assert nibabel.load(out / "maps/word-rate/mean_r_hemi-L.func.gii").agg_data()[0] > 0.8

    shutil.rmtree(study.parent)
    (out / "store").rename(tmp_path / "store")
    shutil.rmtree(out)
    out.mkdir()
    (tmp_path / "store").rename(out / "store")
    page = BeautifulSoup(api.report(out, correction="fdr", level=0.05).read_text(), "html.parser")
    assert not page.select("script, b")
    assert name in page.text
    assert "subject <b>" in page.text
    assert "thresholded at 0.05 by the Benjamini-Hochberg" in page.text
    assert table(out / "scores.parquet").equals(scores)
    with pytest.raises(InputError, match="A contrast names 'gpt5'"):
        api.report(out, contrasts=[("gpt5", "word-rate")])
    with pytest.raises(InputError, match="holds no results"):
        api.report(tmp_path / "elsewhere")


def result(family, layers=None, corpus="full", trained=True):
    name = "untrained:" * (not trained) + f"{family}{layers or ''}" + corpus.removeprefix("full")
    params = {"corpus": corpus, "seed": 0} | ({"layers": layers} if layers else {})
    return blank(name, family, trained, params=params, checkpoint="stored")


def blank(name, family, trained, **more):
    empty = {
        "analysis": "",
        "source": "",
        "summaries": {},
        "p_values": {},
        "subjects": [],
        "metrics": {},
        "params": {},
    }
    return Result(model=name, family=family, trained=trained, simulated=True, **empty | more)


def test_the_papers_contrasts_are_found_and_compare_like_with_like():
    models = [("glove", None), *((f, n) for f in ("lstm", "gpt2", "bert") for n in (1, 2))]
    results = [result(*model, trained=t) for model in models for t in (True, False)]
    results += [
        result("lstm", 2, "wikipedia"),
        blank("hub/bert", "bert", True),
    ]
    contrasts = find_contrasts(results, ())
    titles = {
        kind: sorted(c.title for c in contrasts if c.kind == kind)
        for kind in {c.kind for c in contrasts}
    }
    assert len(titles["training"]) == 7
    assert titles["families"][:2] == ["bert1 − gpt21", "bert1 − lstm1"]
    assert len(titles["families"]) == 8
    assert titles["untrained"][0] == "untrained:lstm1 − untrained:gpt21"
    assert titles["corpus"] == ["lstm2 − lstm2wikipedia"]
    assert titles["published"] == ["bert1 − hub/bert", "bert2 − hub/bert"]
    weights = {"bert2": 1, "untrained:bert2": -1, "lstm2": -1, "untrained:lstm2": 1}
    assert weights in [c.weights for c in contrasts if c.kind == "interaction"]
    assert [r.model for r in comparable_group(results)] == ["bert2", "gpt22", "lstm2"]


def test_no_contrast_pairs_two_designs():
    models = [result("gpt2", 2), result("lstm", 2), blank("hub/gpt2", "gpt2", True)]
    results = [
        replace(each, model=f"{each.model} [hrf={hrf}]", params=each.params | {"hrf": hrf})
        for each in models
        for hrf in ("spm", "fir")
    ]
    assert sorted(contrast.title for contrast in find_contrasts(results, ())) == [
        f"gpt22 [hrf={hrf}] − {other} [hrf={hrf}]"
        for hrf in ("fir", "spm")
        for other in ("hub/gpt2", "lstm2")
    ]


@pytest.mark.parametrize(
    ("centre", "view", "side"), [((-50, 25, 15), 0, 0), ((50, -70, 10), 3, 0), ((-5, 50, 10), 1, 1)]
)
def test_the_cortex_shows_a_region_on_its_own_hemisphere_and_end(centre, view, side):
    grid = Space(
        "volume", (37, 46, 38), nibabel.affines.from_matvec(4 * np.eye(3), [-72, -106, -64])
    )
    shown = region(grid, [centre]) & ((np.arange(37) * 4 - 72) * centre[0] > 0)[:, None, None]
    image = draw_cortex(grid, [(np.ones(grid.shape), shown, colormaps["Reds"], Normalize(0, 1))])
    by_half = (image[..., 0] > image[..., 2] + 25.0).sum(axis=0).reshape(8, -1).sum(axis=1)
    assert by_half[2 * view + side] > 0.9 * by_half.sum() > 0
    assert covers_cortex(grid)
    assert not covers_cortex(Space("volume", (37, 46, 38), np.eye(4)))


@pytest.mark.parametrize("n_vertices", [10_242, 40_962])
def test_an_fsaverage_map_is_painted_on_its_own_hemisphere(n_vertices):
    from lmfmri.report.figures.cortex import colour_maps
    from lmfmri.report.figures.surface import covers_cortex

    space, values = Space("gifti", (n_vertices,) * 2, layout="LR"), np.ones(2 * n_vertices)
    assert covers_cortex(space)
    assert not covers_cortex(Space("gifti", (32_492,) * 2, layout="LR"))
    images, _ = colour_maps(
        space, {"": (values, np.arange(len(values)) < n_vertices)}, signed=False
    )
    left, right = (half[..., 0] != half[..., 2] for half in np.hsplit(images[""], 2))
    assert (left.mean() > 0.3, right.any()) == (True, False)
