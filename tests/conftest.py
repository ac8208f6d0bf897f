import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The directory of real corpora, weights and published scores; see docs/development.md.

    It also points `CED_TINY_WEIGHTS` to its copy, so that `base` downloads nothing.
    """
    if not os.environ.get("CFSR_TEST_DATA"):
        pytest.skip("CFSR_TEST_DATA is not set to the directory of real test data")
    directory = Path(os.environ["CFSR_TEST_DATA"]).resolve()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CED_TINY_WEIGHTS", str(directory / "ced_tiny"))
        yield directory


@pytest.fixture
def recipe(tmp_path):
    """A tiny recipe that has not been run."""
    from support.recipe import Recipe

    return Recipe.create(tmp_path / "recipe")


@pytest.fixture(scope="session")
def completed_recipe(tmp_path_factory):
    """A tiny recipe that has run all ten stages. Tests that modify it use `recipe_copy`."""
    from support.recipe import Recipe

    recipe = Recipe.create(tmp_path_factory.mktemp("completed") / "recipe")
    recipe.run()
    return recipe


@pytest.fixture
def recipe_copy(completed_recipe, tmp_path):
    """An up-to-date copy of `completed_recipe`."""
    recipe = completed_recipe.copy(tmp_path / "recipe")
    recipe.run()  # rebuilds the outputs that store absolute paths
    return recipe


@pytest.fixture(scope="session")
def stub_weights(tmp_path_factory):
    """The variables of db.sh, set to stubs of both CNN10 checkpoints and of BERT."""
    from support.stubs import write_stub_cnn10_weights, write_tiny_bert

    directory = tmp_path_factory.mktemp("weights")
    for layout in ("pann", "atcnn"):
        write_stub_cnn10_weights(layout, directory / f"{layout}.pth")
    return {
        "PANN_WEIGHTS": str(directory / "pann.pth"),
        "ATCNN_WEIGHTS": str(directory / "atcnn.pth"),
        "BERT": str(write_tiny_bert(directory / "bert")),
    }


@pytest.fixture
def on_cpu(monkeypatch):
    """Hide any GPU, for tests of bit-exact results. Other tests use a GPU if there is one."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)


@pytest.fixture(scope="session")
def demo_directory(tmp_path_factory):
    """The recipe directory in which the docs' commands run, with the demo reduced to 18 clips."""
    from support.recipe import TINY_CLIP_COUNTS, Recipe

    from espnet_plugins.corpora import demo

    recipe = Recipe.create(tmp_path_factory.mktemp("docs") / "recipe")
    recipe.update_config("demo", max_epoch=2)
    recipe.update_config("proxy_demo", max_epoch=1)
    with pytest.MonkeyPatch.context() as patch:
        for split, clip_count in TINY_CLIP_COUNTS.items():
            patch.setitem(demo.DEFAULT_CLIP_COUNTS, split, clip_count)
        recipe.run("--corpus", "demo")
    return recipe.directory


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Fail a skipped test in CI, which installs everything that the tests need."""
    report = yield
    if report.skipped and os.environ.get("CFSR_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"skipped in CI: {report.longrepr[-1]}"
    return report
